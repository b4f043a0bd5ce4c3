package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ledgerctl/ledgerctl/attest"
	"github.com/ledgerctl/ledgerctl/chain"
	"github.com/ledgerctl/ledgerctl/internal/child"
	"github.com/ledgerctl/ledgerctl/internal/fault"
	"github.com/ledgerctl/ledgerctl/internal/fixture"
	"github.com/ledgerctl/ledgerctl/internal/playback"
	"github.com/ledgerctl/ledgerctl/internal/proxy"
	"github.com/ledgerctl/ledgerctl/internal/vfs"
	"github.com/ledgerctl/ledgerctl/ledger"
)

// replayCommandFlags are those of `replay LEDGER -- COMMAND`.
type replayCommandFlags struct {
	childFlags
	match, order string
	ignore       []string
	partial      bool
	junit        string
	github       bool
}

func (f *replayCommandFlags) register(cmd *cobra.Command) {
	f.childFlags.register(cmd)
	choiceFlag(cmd, &f.match, "match", "exact", "how a command's request bodies are compared", "exact", "canonical")
	choiceFlag(cmd, &f.order, "order", "recorded", "the order of a command's calls within a session", "recorded", "any")
	cmd.Flags().StringArrayVar(&f.ignore, "ignore", nil, "let this part of a command's requests vary: a JSON `path` such as $.user, or a pattern; repeatable")
	cmd.Flags().BoolVar(&f.partial, "partial", false, "pass over sessions that the command never started")
	cmd.Flags().StringVar(&f.junit, "junit", "", "also write the command's report to this `file`, as JUnit XML")
	cmd.Flags().BoolVar(&f.github, "github", os.Getenv("GITHUB_ACTIONS") == "true", "also print GitHub annotations (default: when running in GitHub Actions)")
}

// checkUnused refuses these flags where there is no command for them to act on.
func (f *replayCommandFlags) checkUnused(cmd *cobra.Command) error {
	for _, name := range []string{"match", "order", "ignore", "partial", "junit", "github", "confine", "allow-port"} {
		if cmd.Flags().Changed(name) {
			return fault.Refused("--%s applies only to `replay LEDGER -- COMMAND`", name)
		}
	}
	return nil
}

func (f *replayCommandFlags) run(cmd *cobra.Command, arg string, command []string, trust *trustFlags, filter ledger.Filter) error {
	if err := cmp.Or(f.check(), checkChoice("match", f.match, "exact", "canonical"), checkChoice("order", f.order, "recorded", "any")); err != nil {
		return err
	}
	player, err := playback.New(playback.Options{Canonical: f.match == "canonical", Ignore: f.ignore, AnyOrder: f.order == "any", Partial: f.partial})
	if err != nil {
		return err
	}
	// Once the command runs, a signal is the command's to act on.
	serving, abort := context.WithCancel(context.WithoutCancel(cmd.Context()))
	defer abort()
	loaded := context.AfterFunc(cmd.Context(), abort)
	cmd.SetContext(serving)
	closeAll, err := loadPlayer(cmd, player, arg, trust, playback.Selection{Tenant: filter.Tenant, Session: filter.Session})
	defer closeAll()
	if !loaded() || err != nil {
		return cmp.Or(err, context.Canceled)
	}

	exit, err := f.serveTo(cmd, command, player, player.Upstreams(), proxy.DummyKeys())
	if err != nil {
		return err
	}
	result, unreadable := player.Report()
	result.Confinement, result.CommandExit = exit.Confinement, exit.Code
	if err := cmp.Or(f.print(cmd, result), unreadable); err != nil {
		return err
	}
	if result.OK || stoppedFromOutside(exit) && result.OnlyUnfinished() {
		return passOn(exit)
	}
	return reported{fault.Evidence("the run diverged from its recording")}
}

// stoppedFromOutside is so after Ctrl-C or a cancelled job, when calls that were
// never made say nothing about the program.
func stoppedFromOutside(exit child.Exit) bool { return exit.Interrupted && exit.Code != 0 }

func (f *replayCommandFlags) print(cmd *cobra.Command, result *playback.Report) (err error) {
	out := cmd.OutOrStdout()
	if wantJSON(cmd) || result.OK {
		out = cmd.ErrOrStderr() // a run without findings leaves the command's output as it is
	}
	result.WriteText(out)
	if f.github {
		result.WriteGitHub(out)
	}
	if wantJSON(cmd) {
		err = report(cmd, result, nil)
	}
	if f.junit != "" {
		err = cmp.Or(err, os.MkdirAll(filepath.Dir(f.junit), 0o777), vfs.Replace(vfs.OS, f.junit, result.WriteJUnit))
	}
	return err
}

// loadPlayer verifies and loads a ledger, or each ledger of a fixture.
func loadPlayer(cmd *cobra.Command, player *playback.Player, arg string, trust *trustFlags, only playback.Selection) (closeAll func(), err error) {
	var readers []*ledger.Reader
	closeAll = func() {
		for _, r := range readers {
			_ = r.Close() // it was only read
		}
	}
	given, trustErr := trust.options()
	paths, err := fixture.Expand(arg)
	if err = cmp.Or(err, trustErr); err != nil {
		return closeAll, err
	}
	for _, path := range paths {
		r, err := openReader(cmd, path)
		if err != nil {
			return closeAll, err
		}
		readers = append(readers, r)
		options := given
		// Version control vouches for a clear ledger whose key nobody knows. Any
		// damage to its first row is for the verification to report.
		genesis, err := r.Entry(cmd.Context(), 0)
		if errors.Is(err, ledger.ErrNotFound) && !fixture.IsLedger(path) {
			return closeAll, fault.Refused("%w; `ledgerctl record` makes a recording", err)
		}
		if !trust.given() && (err != nil || !slices.ContainsFunc(given.Trust.Keys, func(k attest.Key) bool { return k.Name() == genesis.Origin })) {
			if options = (chain.Options{Self: true}); err == nil && genesis.Payloads != chain.PayloadsClear {
				return closeAll, errNoKey
			}
		}
		if err := player.Load(cmd.Context(), r, options, only); err != nil {
			return closeAll, err
		}
	}
	return closeAll, player.Check(only)
}
