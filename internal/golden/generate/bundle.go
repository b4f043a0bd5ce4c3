package main

import (
	"github.com/ledgerctl/ledgerctl/chain"
	"github.com/ledgerctl/ledgerctl/ledger"
)

func addBundle(l *ledger.Ledger, _ string) {
	must(l.RecordExport(ctx, ledger.Scope{Tenant: "acme"}, why, func(*chain.Row) error { return nil }))
}
