package ledger_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/ledgerctl/ledgerctl/attest"
	"github.com/ledgerctl/ledgerctl/chain"
	"github.com/ledgerctl/ledgerctl/ledger"
)

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "ledger")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir) //nolint:errcheck // only an example's leftovers

	// Without a KeyStore, Create makes a key file in the user's config directory.
	l, err := ledger.Create(ctx, ledger.Dir(dir), ledger.Settings{}, ledger.Options{KeyStore: attest.Ephemeral()})
	if err != nil {
		log.Fatal(err)
	}
	defer l.Close() //nolint:errcheck // a real program checks it
	status, err := l.Status(ctx)
	if err != nil {
		log.Fatal(err)
	}
	auditor := chain.Options{Trust: attest.Trust{Keys: []attest.Key{status.Key}}}

	ack, err := l.Append(ctx, ledger.Call{
		SessionID: "s1", TurnID: "t1", Model: "gpt-4o", Subject: "user-17",
		Request: ledger.Request{Body: []byte(`{"messages":[]}`)},
	})
	if err != nil {
		log.Fatal(err)
	}
	proof, err := l.Prove(ctx, ack.Seq)
	if err != nil {
		log.Fatal(err)
	}
	if _, err := l.Erase(ctx, ledger.Scope{Subject: "user-17"}, ledger.Reason{Actor: "operator"}); err != nil {
		log.Fatal(err)
	}

	verdict, err := chain.VerifyProof(proof, auditor)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("still proven:", verdict.Entries[0].Model)
	_, err = l.Payload(ctx, verdict.Entries[0])
	fmt.Println("its payload:", err)
	// Output:
	// still proven: gpt-4o
	// its payload: erased by row 2
}
