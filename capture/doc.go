// Package capture turns traffic and files into calls in a ledger.
//
// [Import] brings in a file: a vcrpy or go-vcr cassette, a HAR archive,
// OpenTelemetry traces, a Platonic run or, through a [Mapping], any CSV or
// JSONL log. To record calls as a Go program makes them, use this package's
// [net/http.RoundTripper].
package capture
