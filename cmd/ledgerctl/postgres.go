package main

import (
	"github.com/spf13/cobra"

	"github.com/ledgerctl/ledgerctl/ledger"
	"github.com/ledgerctl/ledgerctl/ledger/postgres"
)

func init() {
	database := scheme{store: func(_ *cobra.Command, url string) (ledger.Store, error) { return postgres.Open(url) }}
	schemes["postgres"], schemes["postgresql"] = database, database
}
