package attest_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ledgerctl/ledgerctl/attest"
)

func Example() {
	// The writer signs, and publishes its key as one line of text.
	store := attest.Ephemeral()
	sigs, err := store.Sign(context.Background(), [][]byte{[]byte("approved")})
	if err != nil {
		log.Fatal(err)
	}
	published, err := attest.NewKey("example.com/audit", store.PublicKey())
	if err != nil {
		log.Fatal(err)
	}

	// The verifier needs only that line.
	key, err := attest.ParseKey(published.String())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(key.Name(), key.Verify([]byte("approved"), sigs[0]), key.Verify([]byte("denied"), sigs[0]))
	// Output: example.com/audit true false
}
