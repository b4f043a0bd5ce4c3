package capture_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/ledgerctl/ledgerctl/attest"
	"github.com/ledgerctl/ledgerctl/capture"
	"github.com/ledgerctl/ledgerctl/ledger"
)

func ExampleImport() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "ledger")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	l, err := ledger.Create(ctx, ledger.Dir(dir), ledger.Settings{}, ledger.Options{KeyStore: attest.Ephemeral()})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = l.Close() }()

	mapping, err := capture.ParseMapping("map.yaml", []byte("columns: {occurredAt: day, model: engine, subject: user}"))
	if err != nil {
		log.Fatal(err)
	}
	const csv = "day,engine,user\n2025-01-02,small,user-1\n2025-01-03,large,user-2\n"
	for range 2 {
		done, err := capture.Import(ctx, l, "january.csv", strings.NewReader(csv), capture.ImportOptions{Mapping: mapping})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(done.Added, "added,", done.Duplicates, "already there")
	}
	// Output:
	// 2 added, 0 already there
	// 0 added, 2 already there
}
