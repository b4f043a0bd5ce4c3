package redact_test

import (
	"fmt"
	"log"

	"github.com/ledgerctl/ledgerctl/redact"
)

func Example() {
	policy, err := redact.ParsePolicy("policy.yaml", []byte("rules: [{name: person, paths: [customer.name]}]"))
	if err != nil {
		log.Fatal(err)
	}
	scrubber, err := redact.New(redact.Config{
		Level:       "pii",
		Policy:      policy,
		TokenKey:    []byte("use 32 random bytes in real code"),
		ShortTokens: true,
	})
	if err != nil {
		log.Fatal(err)
	}
	result, err := scrubber.Scrub([]byte(`{"customer": {"name": "Ann", "card": 4111111111111111}, "password": "hunter2"}`))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", result.Text)
	// Output: {"customer": {"name": "[PII_PERSON_5e77]", "card": "[PII_CARD_6423]"}, "password": "[SECRET]"}
}
