package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"filippo.io/age"
	"github.com/spf13/cobra"

	"github.com/ledgerctl/ledgerctl/chain"
	"github.com/ledgerctl/ledgerctl/export"
	"github.com/ledgerctl/ledgerctl/internal/fault"
	"github.com/ledgerctl/ledgerctl/internal/textfile"
)

func init() {
	evidenceKinds = append(evidenceKinds, evidenceKind{flags: addIdentityFlag, matches: isBundle, run: verifyBundle})
}

const maxKeyFileSize = 1 << 20

func isBundle(path string) bool { return !isURL(path) && export.Detect(path) }

func addIdentityFlag(cmd *cobra.Command) {
	cmd.Flags().StringArray("identity", nil, "an age identity `file` that opens an encrypted bundle; repeatable")
}

// openBundle uses the command's --identity, if cmd is not nil.
func openBundle(cmd *cobra.Command, path string) (*export.Bundle, error) {
	var files []string
	if cmd != nil {
		files, _ = cmd.Flags().GetStringArray("identity") // not every command has it
	}
	var identities []age.Identity
	for _, file := range files {
		text, err := textfile.Read(file, maxKeyFileSize)
		if err != nil {
			return nil, err
		}
		more, err := age.ParseIdentities(trimmedLines(text))
		if err != nil { // which may quote a secret
			return nil, fault.Refused("--identity %s is not a file of age identities, as age-keygen writes: each line starts with AGE-SECRET-KEY- or #", file)
		}
		identities = append(identities, more...)
	}
	bundle, err := export.Open(path, identities...)
	if errors.Is(err, export.ErrEncrypted) {
		err = fmt.Errorf("%s: %w; it takes --identity with the file of a recipient's age key, or `age -d`", path, err)
	}
	return bundle, err
}

func trimmedLines(text []byte) io.Reader {
	var trimmed bytes.Buffer
	for line := range bytes.Lines(text) {
		trimmed.Write(bytes.TrimSpace(line))
		trimmed.WriteByte('\n')
	}
	return &trimmed
}

// readEarlierCheckpoint reads the checkpoint of a bundle, a proof or a file of
// its own. cmd may be nil.
func readEarlierCheckpoint(cmd *cobra.Command, path string) (note []byte, err error) {
	if !isBundle(path) {
		return readCheckpoint(path)
	}
	return bundleCheckpoint(cmd, path)
}

func bundleCheckpoint(cmd *cobra.Command, path string) (note []byte, err error) {
	bundle, err := openBundle(cmd, path)
	if err == nil {
		defer closeWith(&err, bundle)
		note, err = bundle.Checkpoint()
	}
	if errors.Is(err, chain.ErrEvidence) {
		err = fault.Refused("the earlier bundle %s: %v", path, err)
	}
	return note, err
}

func verifyBundle(cmd *cobra.Command, path string, flags *verifyFlags) error {
	if flags.quick || flags.open {
		return fault.Refused("--quick and --open are for a ledger: a bundle is always checked in full")
	}
	options, err := flags.options()
	if err == nil && flags.since != "" {
		options.Since, err = readEarlierCheckpoint(cmd, flags.since)
	}
	if err != nil {
		return err
	}
	verdict, err := judgeBundle(cmd, path, &flags.trustFlags, options, func(b *export.Bundle) (*export.Verdict, error) {
		return b.Verify(cmd.Context(), options)
	})
	return reportBundleVerdict(cmd, path, verdict, err)
}

// judgeBundle gives a verdict also on a container that cannot be opened.
func judgeBundle(cmd *cobra.Command, path string, trust *trustFlags, options chain.Options, verify func(*export.Bundle) (*export.Verdict, error)) (verdict *export.Verdict, err error) {
	bundle, err := openBundle(cmd, path)
	if problem, damaged := errors.AsType[*chain.Problem](err); damaged {
		return &export.Verdict{Verdict: &chain.Verdict{Evidence: "bundle", Problems: []*chain.Problem{problem}}}, err
	} else if err != nil {
		return nil, err
	}
	defer closeWith(&err, bundle)
	if verdict, err = verify(bundle); verdict == nil {
		_, err = trust.explain(options, nil, err)
	} else if explained, why := trust.explain(options, verdict.Verdict, err); explained == nil {
		return nil, why
	}
	return verdict, err
}

func reportBundleVerdict(cmd *cobra.Command, path string, verdict *export.Verdict, failure error) error {
	if verdict == nil {
		return failure
	}
	err := report(cmd, verdict, func(w io.Writer) {
		printVerdict(w, verdict.Verdict)
		for _, name := range verdict.Ignored {
			fmt.Fprintf(w, "Ignored: %.100q is no part of the bundle, and was not read\n", name)
		}
	})
	if err != nil || failure == nil {
		return err
	}
	return fmt.Errorf("%s failed verification: %w", path, failure)
}

// openBundleRecords verifies a bundle with full payloads for replay. It prints
// a verdict only if that failed.
func openBundleRecords(cmd *cobra.Command, path string, trust *trustFlags) (records *export.Records, verdict *export.Verdict, err error) {
	options, err := trust.options()
	if err != nil {
		return nil, nil, err
	}
	verdict, err = judgeBundle(cmd, path, trust, options, func(b *export.Bundle) (verdict *export.Verdict, err error) {
		records, verdict, err = b.Records(cmd.Context(), options)
		return verdict, err
	})
	switch {
	case err != nil && verdict != nil && !verdict.OK:
		return nil, nil, reportBundleVerdict(cmd, path, verdict, err)
	case err != nil:
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	case records.Skipped > 0:
		notef(cmd, "%s: left out %s, since the bundle does not disclose all that came before in the same session", path, plural(records.Skipped, "row"))
	}
	return records, verdict, nil
}
