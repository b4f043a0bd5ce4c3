package chain_test

import (
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/ledgerctl/ledgerctl/attest"
	"github.com/ledgerctl/ledgerctl/chain"
)

func ExampleVerifyProof() {
	vkey, err := os.ReadFile("../testdata/golden/v1/sealed.pub")
	if err != nil {
		log.Fatal(err)
	}
	key, err := attest.ParseKey(strings.TrimSpace(string(vkey)))
	if err != nil {
		log.Fatal(err)
	}
	proof, err := os.ReadFile("../testdata/golden/v1/proofs/sealed-row.proof")
	if err != nil {
		log.Fatal(err)
	}
	verdict, err := chain.VerifyProof(proof, chain.Options{Trust: attest.Trust{Keys: []attest.Key{key}}})
	if err != nil {
		log.Fatal(err)
	}
	row := verdict.Entries[0]
	fmt.Println(verdict.Origin, row.Seq, row.TenantID, row.Model)
	// Output: example.com/golden/sealed 2 acme gpt-4o
}
