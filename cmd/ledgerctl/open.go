package main

import (
	"context"
	"iter"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ledgerctl/ledgerctl/attest"
	"github.com/ledgerctl/ledgerctl/chain"
	"github.com/ledgerctl/ledgerctl/internal/fault"
	"github.com/ledgerctl/ledgerctl/internal/keystores"
	"github.com/ledgerctl/ledgerctl/ledger"
)

// writer is what commands do to a ledger, here or behind a server.
type writer interface {
	AppendAll(context.Context, ...ledger.Record) ([]ledger.Ack, error)
	Check(context.Context, ...ledger.Record) ([]ledger.Ack, error)
	PlanErasure(context.Context, ledger.Scope) (ledger.Plan, error)
	Erase(context.Context, ledger.Scope, ledger.Reason) (*ledger.Erasure, error)
	Expire(context.Context, ledger.Reason) ([]*ledger.Erasure, error)
	Reapply(ctx context.Context, receipt []byte, why ledger.Reason) (*ledger.Erasure, error)
	Hold(context.Context, ledger.Scope, ledger.Reason) (*chain.Entry, error)
	Restrict(context.Context, ledger.Scope, ledger.Reason) (*chain.Entry, error)
	Release(ctx context.Context, seq int64, why ledger.Reason) (*chain.Entry, error)
	SetRetention(ctx context.Context, tenant string, r ledger.Retention, why ledger.Reason) (*chain.Entry, error)
	SetScrubbing(ctx context.Context, level string, policy []byte, why ledger.Reason) (*chain.Entry, error)
	Find(ctx context.Context, tenant, text string, why ledger.Reason) (*ledger.Findings, error)
	Close() error
}

// viewer is what the plain reading commands need. A server can offer it to a
// token that may see only some tenants.
type viewer interface {
	Status(context.Context) (ledger.Status, error)
	Checkpoint(context.Context) ([]byte, error)
	Entry(ctx context.Context, seq int64) (*chain.Entry, error)
	Rows(context.Context, ledger.Filter) iter.Seq2[*chain.Entry, error]
	Payload(context.Context, *chain.Entry) (*ledger.Payload, error)
	InForce(ctx context.Context, tenant string) ([]chain.Row, error)
	Prove(ctx context.Context, seq int64) ([]byte, error)
	ProveSession(ctx context.Context, tenant, session string) ([]byte, error)
	Close() error
}

// A scheme opens the ledgers whose URLs start with it. It sets what it can do;
// a store can do everything.
type scheme struct {
	store  func(cmd *cobra.Command, url string) (ledger.Store, error)
	source func(cmd *cobra.Command, url string) (ledger.Source, error)
	writer func(cmd *cobra.Command, url string) (writer, error)
	viewer func(cmd *cobra.Command, url string) (viewer, error)
}

// schemes is filled from init, by the file of each.
var schemes = map[string]scheme{}

func isURL(arg string) bool { return strings.Contains(arg, "://") }

func schemeOf(arg string) scheme {
	name, _, _ := strings.Cut(arg, "://")
	if isURL(arg) {
		return schemes[name]
	}
	return scheme{store: func(*cobra.Command, string) (ledger.Store, error) { return ledger.Dir(arg), nil }}
}

func openStore(cmd *cobra.Command, arg string) (ledger.Store, error) {
	if s := schemeOf(arg); s.store != nil {
		return s.store(cmd, arg)
	}
	name, _, _ := strings.Cut(arg, "://")
	return nil, fault.Refused("%s needs the ledger's directory or postgres:// URL, not a %s:// URL", cmd.Name(), name)
}

func openSource(cmd *cobra.Command, arg string) (ledger.Source, error) {
	if s := schemeOf(arg); s.source != nil {
		return s.source(cmd, arg)
	}
	return openStore(cmd, arg)
}

// ledgerOptions finds a ledger's keystore where the ledger says it is, unless
// $LEDGERCTL_KEYSTORE says that it has moved.
func ledgerOptions() ledger.Options {
	return ledger.Options{
		KeyStoreURI: os.Getenv("LEDGERCTL_KEYSTORE"),
		OpenKeyStore: func(ctx context.Context, uri string) (attest.KeyStore, error) {
			return keystores.Open(ctx, uri, false)
		},
	}
}

func openReader(cmd *cobra.Command, arg string) (*ledger.Reader, error) {
	source, err := openSource(cmd, arg)
	if err != nil {
		return nil, err
	}
	return ledger.NewReader(source, ledgerOptions()), nil
}

func openLedger(cmd *cobra.Command, arg string) (*ledger.Ledger, error) {
	store, err := openStore(cmd, arg)
	if err != nil {
		return nil, err
	}
	return ledger.Open(cmd.Context(), store, ledgerOptions())
}

func openWriter(cmd *cobra.Command, arg string) (writer, error) {
	if s := schemeOf(arg); s.writer != nil {
		return s.writer(cmd, arg)
	}
	return openLedger(cmd, arg)
}

func openViewer(cmd *cobra.Command, arg string) (viewer, error) {
	if s := schemeOf(arg); s.viewer != nil {
		return s.viewer(cmd, arg)
	}
	return openReader(cmd, arg)
}

// with opens the LEDGER argument, runs use, and closes it again.
func with[T interface{ Close() error }](cmd *cobra.Command, arg string, open func(*cobra.Command, string) (T, error), use func(context.Context, T) error) (err error) {
	opened, err := open(cmd, arg)
	if err != nil {
		return err
	}
	defer closeWith(&err, opened)
	return use(cmd.Context(), opened)
}
