package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ledgerctl/ledgerctl/chain"
	"github.com/ledgerctl/ledgerctl/internal/fault"
	"github.com/ledgerctl/ledgerctl/ledger"
)

func init() { register(groupVerify, newVerifyCommand) }

type verifyFlags struct {
	trustFlags
	since       string
	quick, open bool
}

// An evidenceKind is something else that verify takes, such as a bundle.
type evidenceKind struct {
	flags   func(cmd *cobra.Command) // adds its own, if any
	matches func(path string) bool
	run     func(cmd *cobra.Command, path string, flags *verifyFlags) error
}

// evidenceKinds is filled from init, by the file of each.
var evidenceKinds []evidenceKind

func newVerifyCommand() *cobra.Command {
	var flags verifyFlags
	cmd := &cobra.Command{
		Use:   "verify LEDGER|PROOF|BUNDLE",
		Short: "Verify a ledger, proof, receipt or bundle",
		Long: `Verify evidence offline. For a ledger, it checks every signature, link, counter,
rule and payload digest, needs no secret, and changes nothing. The verdict says
what was and was not established.

Trust comes from outside the evidence: --key or --trust, or else the keys that
init and rotate remembered on this machine.

Exit codes: 0 verified; 1 the evidence failed; 2 no trusted key, or a newer
format; 3 could not read it.`,
		Example: `  ledgerctl verify L --key L.pub
  ledgerctl verify L --key L.pub --since monday.checkpoint
  ledgerctl verify row.proof --key L.pub
  ledgerctl verify q1.zip --key L.pub`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			for _, kind := range evidenceKinds {
				if kind.matches(args[0]) {
					return kind.run(cmd, args[0], &flags)
				}
			}
			options, err := flags.optionsSince()
			if err != nil {
				return err
			}
			verdict, err := flags.verify(cmd, args[0], options)
			verdict, err = flags.explain(options, verdict, err)
			return reportVerdict(cmd, args[0], verdict, err)
		},
	}
	flags.register(cmd)
	cmd.Flags().StringVar(&flags.since, "since", "", "a checkpoint `file` kept elsewhere, which the evidence must extend")
	cmd.Flags().BoolVar(&flags.quick, "quick", false, "check only the entries' bytes against the signed checkpoint")
	cmd.Flags().BoolVar(&flags.open, "open", false, "also decrypt every payload; needs the keystore")
	for _, kind := range evidenceKinds {
		if kind.flags != nil {
			kind.flags(cmd)
		}
	}
	return cmd
}

func (f *verifyFlags) optionsSince() (options chain.Options, err error) {
	if options, err = f.options(); err == nil && f.since != "" {
		options.Since, err = readEarlierCheckpoint(nil, f.since)
	}
	return options, err
}

func (f *verifyFlags) verify(cmd *cobra.Command, arg string, options chain.Options) (verdict *chain.Verdict, err error) {
	if info, err := os.Stat(arg); err == nil && !info.IsDir() {
		if f.open {
			return nil, fault.Refused("--open is for a ledger: a proof holds no payload")
		}
		proof, err := readEvidence(arg)
		if err != nil {
			return nil, err
		}
		if _, notCheckpoint := chain.ParseCheckpoint(proof); notCheckpoint == nil {
			return nil, fault.Refused("%s is a checkpoint: check a ledger against it with `verify LEDGER --since %[1]s`", arg)
		}
		return chain.VerifyProof(proof, options)
	}
	err = with(cmd, arg, openReader, func(ctx context.Context, r *ledger.Reader) error {
		bar := newProgressBar(cmd, "verifying")
		defer bar.finish()
		verdict, err = r.Verify(ctx, ledger.VerifyOptions{Options: options, Quick: f.quick, Open: f.open, Progress: bar.update})
		return err
	})
	return verdict, err
}

// reportVerdict prints what a verifying function returned.
func reportVerdict(cmd *cobra.Command, name string, verdict *chain.Verdict, failure error) error {
	if verdict == nil {
		return failure
	}
	if err := report(cmd, verdict, func(w io.Writer) { printVerdict(w, verdict) }); err != nil || failure == nil {
		return err
	}
	if isURL(name) { // it may hold a password
		name = "the ledger"
	}
	if isTerminal(cmd.OutOrStdout()) {
		return reported{failure} // the verdict is on the same screen
	}
	return fmt.Errorf("%s failed verification: %w", name, failure)
}

func printVerdict(w io.Writer, v *chain.Verdict) {
	subject := v.Evidence
	if v.Origin != "" {
		subject += fmt.Sprintf(" of %s (%s)", v.Origin, plural(v.Size, "row"))
	}
	if !v.OK {
		fmt.Fprintf(w, "FAILED: %s\n", subject)
		for _, problem := range v.Problems {
			fmt.Fprintf(w, "  %v\n", problem)
		}
		return
	}
	fmt.Fprintf(w, "OK: %s\n", subject)
	list := func(title string, lines []string) {
		if len(lines) > 0 {
			fmt.Fprintln(w, title)
		}
		for _, line := range lines {
			fmt.Fprintf(w, "  - %s\n", line)
		}
	}
	var notes []string
	for _, erased := range v.Erased {
		note := fmt.Sprintf("%s erased by row %d", plural(erased.Payloads, "payload"), erased.By)
		if erased.Remaining > 0 {
			note += fmt.Sprintf(", but the key or ciphertext of %d is still stored: run `ledgerctl recover`", erased.Remaining)
		}
		notes = append(notes, note)
	}
	for _, name := range slices.Sorted(maps.Keys(v.Unknown)) {
		notes = append(notes, fmt.Sprintf("unknown %s in %s: hashed and counted, not understood", name, plural(v.Unknown[name], "row")))
	}
	list("Established:", v.Established)
	list("Not established:", v.NotEstablished)
	list("Noted:", notes)
}
