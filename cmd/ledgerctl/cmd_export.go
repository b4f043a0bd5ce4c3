package main

import (
	"context"
	"fmt"
	"io"
	"strings"

	"filippo.io/age"
	"github.com/spf13/cobra"

	"github.com/ledgerctl/ledgerctl/chain"
	"github.com/ledgerctl/ledgerctl/export"
	"github.com/ledgerctl/ledgerctl/internal/fault"
	"github.com/ledgerctl/ledgerctl/internal/textfile"
	"github.com/ledgerctl/ledgerctl/ledger"
)

func init() { register(groupVerify, newExportCommand) }

// The client of "serve" sets these from init: how to ask a server for a bundle,
// and whose signature to expect on it.
var (
	fetchBundle func(cmd *cobra.Command, url string, request export.Request, zip io.Writer) error
	bundleTrust func(cmd *cobra.Command) (chain.Options, error)
)

type exportFlags struct {
	export.Request
	why                  reasonFlags
	anchors              anchorFlags
	from, to, since, out string
	encryptTo            []string
}

func newExportCommand() *cobra.Command {
	var f exportFlags
	cmd := &cobra.Command{
		Use:   "export LEDGER --tenant T --out FILE.zip",
		Short: "Write a bundle that proves that nothing was left out",
		Long: `Write one zip with a tenant's rows for a period, a report, and the proof that no
recorded row is missing. It shows nothing of other tenants, and "verify" checks
it offline. The export is itself recorded, as a row of the tenant.

--session narrows the evidence to one session. --subject gives one person's rows
alone, and claims no completeness. --model, --family, --stage, --class and
--outcome narrow the report and the payloads, never the evidence.

Dates without a zone are UTC, and a date as --to includes that day.

Exit codes: 0 written; 1 the ledger is damaged, or does not extend --since;
2 bad usage, an unknown tenant or a reversed period; 3 could not run.`,
		Example: `  ledgerctl export L --tenant acme --from 2026-01-01 --to 2026-03-31 --out q1.zip
  ledgerctl export L --tenant acme --from 2026-04-01 --since q1.zip --profile eu-ai-act --out q2.zip
  ledgerctl export L --tenant acme --subject user-17 --payloads full --encrypt-to person.pub --out request.zip.age`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	flags := cmd.Flags()
	flags.StringVarP(&f.out, "out", "o", "", "the bundle's `file`, which appears whole or not at all")
	flags.StringVar(&f.Tenant, "tenant", ledger.DefaultTenant, "whose rows")
	flags.StringVar(&f.Session, "session", "", "only this session of the tenant")
	flags.StringVar(&f.Subject, "subject", "", "only this person's rows, for an access request")
	flags.StringVar(&f.from, "from", "", "the `date` or time at which the period starts (default: the start of the ledger)")
	flags.StringVar(&f.to, "to", "", "the period's last `date`, or the time just after it (default, and at the latest: now)")
	choiceFlag(cmd, &f.Period, "period", export.PeriodOccurred, "the time that places a row in the period", export.PeriodOccurred, export.PeriodRecorded)
	choiceFlag(cmd, &f.Payloads, "payloads", export.PayloadsNone, "how much content to disclose", export.PayloadsNone, export.PayloadsScrubbed, export.PayloadsFull)
	choiceFlag(cmd, &f.Profile, "profile", "", "add a table from clause to evidence", export.Profiles()...)
	flags.StringVar(&f.Filter.Model, "model", "", "report only this requested model")
	flags.StringVar(&f.Filter.Family, "family", "", "report only this provider family")
	flags.StringVar(&f.Filter.Stage, "stage", "", "report only this stage")
	flags.StringVar(&f.Filter.Class, "class", "", "report only this call class")
	flags.StringVar(&f.Filter.Outcome, "outcome", "", "report only this outcome")
	flags.StringVar(&f.since, "since", "", "prove that the bundle extends this earlier bundle or checkpoint `file`")
	flags.StringArrayVar(&f.encryptTo, "encrypt-to", nil, "encrypt to this age `recipient`, or a file of them; repeatable")
	addIdentityFlag(cmd)
	f.why.register(cmd, "export")
	f.anchors.register(cmd)
	_ = cmd.MarkFlagRequired("out") // the flag exists
	return cmd
}

func (f *exportFlags) run(cmd *cobra.Command, arg string) (err error) {
	if f.out == "" || f.out == "-" {
		return fault.Refused("--out must name a file: a bundle appears whole or not at all")
	}
	// An unset shell variable must not widen one person's export to everyone's.
	for _, name := range []string{"tenant", "session", "subject", "from", "to", "since"} {
		if flag := cmd.Flags().Lookup(name); flag.Changed && flag.Value.String() == "" {
			return fault.Refused("--%s is empty", name)
		}
	}
	f.Reason = f.why.reason()
	if f.From, f.To, err = parsePeriod(f.from, f.to); err != nil {
		return err
	}
	if f.since != "" {
		note, err := readEarlierCheckpoint(cmd, f.since)
		if f.Since = string(note); err != nil {
			return err
		} else if len(note) == 0 {
			return fault.Refused("--since %s is empty", f.since)
		}
	}
	recipients, err := readRecipients(f.encryptTo)
	if err != nil {
		return err
	}
	write := f.writeHere
	if strings.HasPrefix(arg, "http://") || strings.HasPrefix(arg, "https://") {
		write = f.fetch
	}
	result, err := write(cmd, arg, recipients)
	if err != nil {
		return err
	}
	return report(cmd, exported{f.out, len(recipients) > 0, result}, func(w io.Writer) { f.print(w, result) })
}

type exported struct {
	File      string `json:"file"`
	Encrypted bool   `json:"encrypted"`
	*export.Result
}

func (f *exportFlags) wantsAnchor() bool {
	return len(f.anchors.witnesses)+len(f.anchors.authorities) > 0
}

func (f *exportFlags) writeHere(cmd *cobra.Command, arg string, recipients []age.Recipient) (result *export.Result, err error) {
	options := export.Options{EncryptTo: recipients}
	var opened *ledger.Ledger
	if f.wantsAnchor() {
		client, err := f.anchors.client()
		if err != nil {
			return nil, err
		}
		options.Anchor = func(ctx context.Context) error {
			_, err := client.Anchor(ctx, opened.Reader)
			return err
		}
	}
	err = with(cmd, arg, openLedger, func(ctx context.Context, l *ledger.Ledger) error {
		opened = l
		result, err = export.WriteFile(ctx, f.out, l, f.Request, options)
		return err
	})
	return result, err
}

func (f *exportFlags) fetch(cmd *cobra.Command, url string, recipients []age.Recipient) (*export.Result, error) {
	if f.wantsAnchor() {
		return nil, fault.Refused("--witness and --tsa are for a ledger opened here: a server anchors as it was told at its start")
	}
	if fetchBundle == nil {
		return nil, fault.Refused("export needs the ledger's directory or postgres:// URL")
	}
	trust, err := bundleTrust(cmd)
	if err != nil {
		return nil, err
	}
	return export.Receive(cmd.Context(), f.out, f.Request, trust, recipients, func(zip io.Writer) error {
		return fetchBundle(cmd, url, f.Request, zip)
	})
}

func readRecipients(args []string) (recipients []age.Recipient, err error) {
	for _, arg := range args {
		text, name := []byte(arg), "the value"
		if strings.HasPrefix(strings.ToUpper(arg), "AGE-SECRET-KEY-") {
			return nil, fault.Refused("--encrypt-to was given a secret key: it takes the public one, which starts with age1")
		} else if !strings.HasPrefix(arg, "age1") || strings.ContainsAny(arg, `./\`) {
			if text, err = textfile.Read(arg, maxKeyFileSize); err != nil {
				return nil, fmt.Errorf("--encrypt-to takes an age recipient, which starts with age1, or a file of them: %w", err)
			}
			name = arg
		}
		more, err := age.ParseRecipients(trimmedLines(text))
		if err != nil { // which may quote a secret
			return nil, fault.Refused("--encrypt-to: %s is not one age recipient to a line, each starting with age1", name)
		}
		recipients = append(recipients, more...)
	}
	return recipients, nil
}

func (f *exportFlags) print(w io.Writer, r *export.Result) {
	fmt.Fprintf(w, "Wrote %s: %s\n", f.out, r.Describe())
	if !f.To.IsZero() && r.To.IsZero() {
		fmt.Fprintln(w, "  --to is still to come, so the period ends at the export")
	}
	filter := ""
	if r.Filter != (export.Filter{}) {
		filter = " with " + r.Filter.String()
	}
	fmt.Fprintf(w, "  report:   %s%s, and %s\n", plural(r.Calls, "call"), filter, plural(r.Events, "event"))
	if r.Complete {
		fmt.Fprintf(w, "  evidence: %s, proven complete\n", plural(r.Rows, "row"))
	} else {
		fmt.Fprintf(w, "  evidence: %s, with no claim of completeness\n", plural(r.Rows, "row"))
	}
	c := r.Content
	fmt.Fprintf(w, "  payloads: %s (%d disclosed, %d erased, %d restricted, %d held)\n", r.Payloads, c.Disclosed, c.Erased, c.Restricted, c.Held)
	if r.Since != 0 {
		fmt.Fprintf(w, "  extends:  %s, of %s\n", f.since, plural(r.Since, "row"))
	}
	fmt.Fprintf(w, "  recorded: as row %d, by %s\n", r.ExportSeq, r.Actor)
	identity := ""
	if len(f.encryptTo) > 0 {
		identity = " --identity AGE-KEY"
	}
	fmt.Fprintf(w, "Hand over the public key separately. The recipient runs: ledgerctl verify %s --key KEY%s\n", f.out, identity)
}
