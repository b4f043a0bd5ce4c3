package export_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/ledgerctl/ledgerctl/attest"
	"github.com/ledgerctl/ledgerctl/chain"
	"github.com/ledgerctl/ledgerctl/export"
	"github.com/ledgerctl/ledgerctl/ledger"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "export")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()

	l, err := ledger.Create(ctx, ledger.Dir(filepath.Join(dir, "L")), ledger.Settings{}, ledger.Options{KeyStore: attest.Ephemeral()})
	check(err)
	status, err := l.Status(ctx) // the auditor gets status.Key beforehand
	check(err)
	for _, tenant := range []string{"acme", "globex"} {
		_, err = l.Append(ctx, ledger.Call{TenantID: tenant, SessionID: "s1", TurnID: "t1", Model: "gpt-4o"})
		check(err)
	}

	path := filepath.Join(dir, "acme.zip")
	_, err = export.WriteFile(ctx, path, l, export.Request{Tenant: "acme", Reason: ledger.Reason{Actor: "compliance"}}, export.Options{})
	check(err)
	check(l.Close())

	bundle, err := export.Open(path)
	check(err)
	verdict, err := bundle.Verify(ctx, chain.Options{Trust: attest.Trust{Keys: []attest.Key{status.Key}}})
	check(err)
	check(bundle.Close())
	fmt.Println("tenant:", verdict.Bundle.Tenant, "calls:", verdict.Bundle.Calls, "complete:", verdict.Bundle.Complete)
	// Output: tenant: acme calls: 1 complete: true
}
