package main

import (
	"context"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ledgerctl/ledgerctl/internal/fault"
	"github.com/ledgerctl/ledgerctl/internal/runlog"
)

func init() { register(groupRead, newReadbackCommand) }

func newReadbackCommand() *cobra.Command {
	var out outFlag
	var tenant, session, format string
	formats := []string{"text", "markdown", "json", "platonic"}
	cmd := &cobra.Command{
		Use:   "readback LEDGER --session S",
		Short: "Print the transcript of an agent run",
		Long: `Replay a run's events through the state machine, then print its transcript:
context, model messages, tool calls and results, approvals and denials.

It prints the whole run or nothing. A run that breaks a rule exits with 1, and
one that is erased or restricted with 2. Signatures are checked by verify.

--format platonic writes the run file itself instead of a transcript.`,
		Example: `  ledgerctl readback L --session run-7
  ledgerctl readback L --session run-7 --format markdown --out run-7.md
  ledgerctl readback L --session run-7 --format platonic --out run-7.jsonl`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if wantJSON(cmd) {
				if cmd.Flags().Changed("format") && format != "json" {
					return fault.Refused("give either --json or --format %s", format)
				}
				format = "json"
			}
			if !slices.Contains(formats, format) {
				return fault.Refused("--format is %q, but must be one of: %s", format, strings.Join(formats, ", "))
			}
			if session == "" {
				return fault.Refused("name the run with --session; `ledgerctl replay LEDGER --json` lists the runs")
			}
			return with(cmd, args[0], openViewer, func(ctx context.Context, v viewer) error {
				run, err := runlog.Load(ctx, v, tenant, session)
				if err != nil {
					return err
				}
				transcript, err := run.Transcript()
				if err != nil {
					return err
				}
				return out.write(cmd, func(w io.Writer) (err error) {
					switch format {
					case "platonic":
						err = run.WriteFile(w)
					case "json":
						err = writeJSON(w, transcript)
					case "markdown":
						_, err = io.WriteString(w, transcript.Markdown())
					default:
						_, err = io.WriteString(w, transcript.Text())
					}
					return err
				})
			})
		},
	}
	out.register(cmd)
	cmd.Flags().StringVar(&session, "session", "", "the run's id")
	cmd.Flags().StringVar(&tenant, "tenant", "", "the run's tenant (default: the default tenant)")
	choiceFlag(cmd, &format, "format", "text", "how to print the run", formats...)
	return cmd
}
