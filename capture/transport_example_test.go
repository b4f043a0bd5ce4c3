package capture_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"

	"github.com/ledgerctl/ledgerctl/attest"
	"github.com/ledgerctl/ledgerctl/capture"
	"github.com/ledgerctl/ledgerctl/ledger"
)

func ExampleTransport() {
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"choices":[],"usage":{"prompt_tokens":12,"completion_tokens":5}}`)
	}))
	defer provider.Close()
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "ledger")
	defer func() { _ = os.RemoveAll(dir) }()
	l, err := ledger.Create(ctx, ledger.Dir(dir), ledger.Settings{}, ledger.Options{KeyStore: attest.Ephemeral()})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = l.Close() }()

	transport := capture.NewTransport(l, capture.TransportOptions{Tenant: "acme", Session: "s1"})
	client := &http.Client{Transport: transport} // give this to your SDK
	resp, err := client.Post(provider.URL+"/v1/chat/completions", "application/json", strings.NewReader(`{"model":"gpt-4o","messages":[]}`))
	if err != nil {
		log.Fatal(err)
	}
	resp.Body.Close()
	if err := transport.Close(); err != nil {
		log.Fatal(err)
	}

	row, err := l.Entry(ctx, 1)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(row.TenantID, row.SessionID, row.Model, row.Outcome, row.Usage.InputTokens)
	// Output: acme s1 gpt-4o ok 12
}
