package main

import "github.com/spf13/cobra"

// The groups of the help page.
const (
	groupRecord  = "record"
	groupRead    = "read"
	groupVerify  = "verify"
	groupPrivacy = "privacy"
	groupOperate = "operate"
)

var commands = map[string][]func() *cobra.Command{}

// register adds commands to a group. Each command's file calls it from init.
func register(group string, constructors ...func() *cobra.Command) {
	commands[group] = append(commands[group], constructors...)
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "ledgerctl",
		Short: "A signed, append-only ledger of model calls",
		Long: `ledgerctl keeps each model call as one signed row of an append-only ledger,
and verifies, proves, exports and replays it.

LEDGER is a directory, a postgres:// URL, or the URL of a running "serve".

Exit codes: 0 fine; 1 the evidence failed; 2 bad usage or input, or a refused
request; 3 could not run.`,
		Example: `  ledgerctl demo
  ledgerctl init L && ledgerctl key L > L.pub
  ledgerctl append L calls.jsonl
  ledgerctl verify L --key L.pub`,
		Version:       version(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.PersistentFlags().Bool("json", false, "print the result as JSON")
	root.AddGroup(
		&cobra.Group{ID: groupRecord, Title: "Record:"},
		&cobra.Group{ID: groupRead, Title: "Read:"},
		&cobra.Group{ID: groupVerify, Title: "Verify, prove and replay:"},
		&cobra.Group{ID: groupPrivacy, Title: "Privacy and retention:"},
		&cobra.Group{ID: groupOperate, Title: "Keys and operations:"},
	)
	for group, constructors := range commands {
		for _, construct := range constructors {
			cmd := construct()
			cmd.GroupID = group
			root.AddCommand(cmd)
		}
	}
	return root
}
