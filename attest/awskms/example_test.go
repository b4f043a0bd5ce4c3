package awskms_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ledgerctl/ledgerctl/attest/awskms"
)

// Credentials and Region come from the standard AWS chain.
func ExampleOpen() {
	ctx := context.Background()
	store, err := awskms.Open(ctx, "awskms:///alias/ledger?wrap=alias/ledger-wrap")
	if err != nil {
		log.Fatal(err)
	}

	sigs, err := store.Sign(ctx, [][]byte{[]byte("approved")})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s signed %x\n", store.URI(), sigs[0])
}
