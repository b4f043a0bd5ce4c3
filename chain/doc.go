// Package chain defines the evidence of a ledger and checks it.
//
// A [Row] is written as one canonical line, an [Entry]. Entries are linked by
// hash, signed, and gathered into a Merkle tree whose root a [Checkpoint]
// signs. docs/format.md specifies every byte.
//
// Start with [VerifyProof] to check a proof, or [Verify] to check a whole
// ledger. The package is pure: evidence and trust go in, a [Verdict] comes
// out, and it reads no clock, disk or network. Each verifying function
// returns a nil error only when the evidence passed.
package chain
