package main

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ledgerctl/ledgerctl/internal/fault"
	"github.com/ledgerctl/ledgerctl/internal/fixture"
	"github.com/ledgerctl/ledgerctl/ledger"
)

// ledgersOf returns a fixture's ledgers, or the one that --session names, or
// else arg alone.
func (f *replayFlags) ledgersOf(arg string) ([]string, error) {
	paths, err := fixture.Expand(arg)
	if named := filepath.Join(arg, fixture.Folder(f.filter.Session)); f.filter.Session != "" && slices.Contains(paths, named) {
		return []string{named}, err
	}
	return paths, err
}

type fixtureReplay struct {
	OK       bool           `json:"ok"`
	Calls    int64          `json:"calls"`
	Events   int64          `json:"events"`
	Digest   string         `json:"digest"`
	Ledgers  []replayReport `json:"ledgers"`
	Unpaired []string       `json:"unpaired,omitempty"`
}

func (f *replayFlags) runFixture(cmd *cobra.Command, arg string, first, second []string) error {
	partners := map[string]string{}
	if f.against != "" {
		if first[0] == arg || second[0] == f.against {
			return fault.Refused("only one of the two is a fixture of several sessions: give --session to compare one")
		}
		for _, path := range second {
			partners[filepath.Base(path)] = path
		}
	}
	var result fixtureReplay
	var failure error
	digest := sha256.New()
	for _, path := range first {
		partner := partners[filepath.Base(path)]
		if delete(partners, filepath.Base(path)); partner == "" && f.against != "" {
			result.Unpaired = append(result.Unpaired, path)
		}
		r, err := f.replay(cmd, path, partner)
		if err != nil {
			return err
		}
		fmt.Fprintln(digest, r.Digest)
		result.Ledgers, failure = append(result.Ledgers, r), cmp.Or(failure, r.failure())
		result.Calls, result.Events = result.Calls+r.Calls, result.Events+r.Events
	}
	for _, path := range second {
		if partners[filepath.Base(path)] != "" {
			result.Unpaired = append(result.Unpaired, path)
		}
	}
	if len(result.Unpaired) > 0 {
		failure = fault.Evidence("%s and %s do not hold the same sessions", arg, f.against)
	} else if failure == nil && result.Calls+result.Events == 0 && f.filter != (ledger.Filter{}) {
		return fault.Refused("%s has no calls or events in that tenant or session", arg)
	}
	result.OK, result.Digest = failure == nil, fmt.Sprintf("v1:%x", digest.Sum(nil))
	return cmp.Or(report(cmd, result, func(w io.Writer) { result.print(w, arg, f.against) }), failure)
}

// print spells out only the ledgers that failed, or that were compared by less
// than their bytes.
func (result *fixtureReplay) print(w io.Writer, name, against string) {
	unvouched := false
	for _, r := range result.Ledgers {
		c := r.Comparison
		if !r.OK || len(r.Withheld) > 0 || c != nil && c.RenamedTokens+c.ByFingerprint+c.ByValue+int64(len(c.OtherWithheld)) > 0 {
			r.print(w)
			fmt.Fprintln(w)
		}
		unvouched = unvouched || r.Unvouched || r.Other != nil && r.Other.Unvouched
	}
	for _, path := range result.Unpaired {
		fmt.Fprintf(w, "only in one fixture: %s\n", path)
	}
	fmt.Fprintf(w, "%s: %s %s\n  %s and %s\n  digest %s\n", name, plural(int64(len(result.Ledgers)), "ledger"), describeTrust(unvouched),
		plural(result.Calls, "call"), plural(result.Events, "event"), result.Digest)
	if against != "" && result.OK {
		fmt.Fprintf(w, "EQUAL to %s\n", against)
	}
}
