package postgres_test

import (
	"fmt"
	"log"

	"github.com/ledgerctl/ledgerctl/ledger/postgres"
)

func ExampleOpen() {
	// Nothing connects until the store is used, as by ledger.Open(ctx, store, options).
	store, err := postgres.Open("postgres://app:secret@localhost:5432/audit?schema=agents")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(store)
	if err := store.Close(); err != nil {
		log.Fatal(err)
	}
	// Output: postgres://localhost:5432/audit?schema=agents
}
