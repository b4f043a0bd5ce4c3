// Package export writes and verifies bundles: one zip that holds a tenant's or
// session's rows for a period, and proves that none of them was left out without
// showing anyone else's.
//
// [Write] and [WriteFile] record the export in the ledger and stream the bundle.
// [Open] and [Bundle.Verify] check one offline, from a public key alone.
// docs/bundle-format.md defines the bytes; every later version reads them.
package export
