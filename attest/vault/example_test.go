package vault_test

import (
	"context"
	"fmt"
	"io"
	"log"

	"github.com/ledgerctl/ledgerctl/attest/vault"
)

// The address and token come from VAULT_ADDR and VAULT_TOKEN.
func ExampleOpen() {
	ctx := context.Background()
	store, err := vault.Open(ctx, "vault://transit/ledger?wrap=ledger-wrap")
	if err != nil {
		log.Fatal(err)
	}
	defer store.(io.Closer).Close()
	sigs, err := store.Sign(ctx, [][]byte{[]byte("approved")})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s signed %x\n", store.URI(), sigs[0])
}
