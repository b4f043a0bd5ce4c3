package fingerprint_test

import (
	"fmt"

	"github.com/ledgerctl/ledgerctl/fingerprint"
)

func ExampleOf() {
	live := fingerprint.Of(fingerprint.Request{
		Method: "POST",
		URL:    "https://llm.example/v1/chat/completions",
		Body:   []byte(`{"model": "m", "temperature": 1.0}`),
	})
	replayed := fingerprint.Of(fingerprint.Request{
		Method: "POST",
		URL:    "http://127.0.0.1:8080/v1/chat/completions",
		Body:   []byte(`{"temperature":1,"model":"m"}`),
	})
	fmt.Println(live == replayed)
	fmt.Println(live)
	// Output:
	// true
	// v1:jcs:fc1a0d1347636098888393f5a028aff3079290e80976a9acd8460a3d9de6a96b
}
