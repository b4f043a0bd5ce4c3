// Package replay re-feeds recorded traffic and compares it.
//
// [Check] opens every payload of a recording, recomputes what its rows commit
// to, and sums the traffic up in one digest. [Compare] sets two recordings
// side by side and returns a [*DivergenceError] at the first byte on which they
// disagree. Neither checks signatures: call [ledger.Reader.Verify] first on a
// ledger that you do not already trust.
//
// This package's [net/http.RoundTripper] answers a program's requests from a
// recording, and package replaytest wraps it for tests.
package replay
