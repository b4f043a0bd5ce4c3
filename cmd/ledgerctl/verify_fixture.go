package main

import (
	"cmp"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/ledgerctl/ledgerctl/chain"
	"github.com/ledgerctl/ledgerctl/internal/fault"
	"github.com/ledgerctl/ledgerctl/internal/fixture"
)

func init() {
	evidenceKinds = append(evidenceKinds, evidenceKind{
		matches: func(path string) bool {
			ledgers, _ := fixture.List(path) // what cannot be listed fails as a ledger
			return len(ledgers) > 0
		},
		run: verifyFixture,
	})
}

type fixtureVerdict struct {
	OK       bool   `json:"ok"`
	Evidence string `json:"evidence"`
	// Self means that only consistency was checked, and not who signed.
	Self    bool            `json:"self"`
	Ledgers []ledgerVerdict `json:"ledgers"`
}

type ledgerVerdict struct {
	Path string `json:"path"`
	*chain.Verdict
}

// verifyFixture needs no key for the clear ledgers that record makes, since
// theirs were thrown away. A folder of sealed ledgers gets no such leave.
func verifyFixture(cmd *cobra.Command, dir string, flags *verifyFlags) error {
	if flags.since != "" {
		return fault.Refused("--since is for one ledger, and %s is a folder of them", dir)
	}
	options, trustErr := flags.options()
	paths, err := fixture.List(dir)
	if err = cmp.Or(trustErr, err); err != nil {
		return err
	}
	result := fixtureVerdict{Evidence: "fixture", Self: options.Self}
	var failure error
	var rows int64
	for _, path := range paths {
		own := options
		if !flags.given() && fixture.IsSession(cmd.Context(), path) {
			own, result.Self = chain.Options{Self: true}, true
		}
		verdict, err := flags.verify(cmd, path, own)
		if verdict, err = flags.explain(own, verdict, err); verdict == nil {
			return fmt.Errorf("%s: %w", path, err)
		} else if err != nil {
			failure = cmp.Or(failure, fmt.Errorf("%s failed verification: %w", path, err))
		}
		rows += verdict.Rows
		result.Ledgers = append(result.Ledgers, ledgerVerdict{path, verdict})
	}
	result.OK = failure == nil
	return cmp.Or(report(cmd, result, func(w io.Writer) {
		for _, l := range result.Ledgers {
			if !l.OK {
				fmt.Fprintf(w, "%s: ", l.Path)
				printVerdict(w, l.Verdict)
			}
		}
		if !result.OK {
			return
		}
		fmt.Fprintf(w, "OK: fixture of %s (%s)\nNot established:\n", plural(int64(len(paths)), "ledger"), plural(rows, "row"))
		if result.Self {
			fmt.Fprintln(w, "  - who signed: each ledger was only checked to agree with itself, as with --self; version control vouches for a fixture")
		}
		if flags.quick {
			fmt.Fprintln(w, "  - anything about rows' signatures and payloads: --quick checks only the entries' bytes")
		}
		fmt.Fprintln(w, "  - that no whole ledger was added, removed or replaced")
	}), failure)
}
