// Ledgerctl keeps a signed, append-only ledger of model calls, and verifies,
// proves, exports and replays it. Run "ledgerctl help".
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ledgerctl/ledgerctl/chain"
	"github.com/ledgerctl/ledgerctl/internal/fault"
	"github.com/ledgerctl/ledgerctl/internal/gcfloor"
	"github.com/ledgerctl/ledgerctl/internal/term"
)

func main() {
	gcfloor.Raise()
	// The first signal lets a command close its ledger; a second ends it.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	root := newRootCommand()
	root.SetOut(os.Stdout)
	os.Exit(execute(ctx, root))
}

// execute runs a command line and is the one place that turns an error into an
// exit code.
func execute(ctx context.Context, root *cobra.Command) int {
	ran := false
	markRun(root, &ran)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if !ran {
		err = fault.Refused("%w\nRun '%s --help' for usage", err, cmd.CommandPath())
	}
	code := fault.ExitCode(err)
	if own, ok := errors.AsType[exitCoder](err); ok {
		code = own.ExitCode()
	}
	if _, printed := errors.AsType[reported](err); printed || err.Error() == "" {
		return code
	}
	fmt.Fprintln(root.ErrOrStderr(), "ledgerctl:", term.Text(err.Error()))
	if wantJSON(cmd) && cmd.Annotations[printedJSON] != wholeResult {
		problem, _ := errors.AsType[*chain.Problem](err)
		_ = printJSON(cmd, failure{err.Error(), code, problem}) // the exit code still tells
	}
	return code
}

// markRun tells a command's own errors from cobra's, which are all bad usage.
func markRun(cmd *cobra.Command, ran *bool) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*ran = true
			if err := refuseEmptyFlags(cmd); err != nil {
				return err
			}
			return run(cmd, args)
		}
	}
	for _, sub := range cmd.Commands() {
		markRun(sub, ran)
	}
}

// refuseEmptyFlags keeps an unset shell variable from skipping a check, or from
// widening one person into a whole tenant.
func refuseEmptyFlags(cmd *cobra.Command) (err error) {
	cmd.Flags().Visit(func(f *pflag.Flag) {
		if f.Value.String() == "" {
			err = fault.Refused("--%s is empty", f.Name)
		}
	})
	return err
}

type failure struct {
	Error    string         `json:"error"`
	ExitCode int            `json:"exitCode"`
	Problem  *chain.Problem `json:"problem,omitempty"`
}

// An exitCoder chooses its own exit code, such as that of a child process.
type exitCoder interface {
	error
	ExitCode() int
}

// reported wraps an error that the command's result already shows.
type reported struct{ error }

func (r reported) Unwrap() error { return r.error }

// closeWith closes c and keeps the first error in *err.
func closeWith(err *error, c interface{ Close() error }) { *err = cmp.Or(*err, c.Close()) }
