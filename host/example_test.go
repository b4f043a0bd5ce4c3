package host_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/ledgerctl/ledgerctl/attest"
	"github.com/ledgerctl/ledgerctl/host"
	"github.com/ledgerctl/ledgerctl/ledger"
)

// The second host has no provider: it answers from the first one's ledger.
func Example() {
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "host"))
	defer func() { _ = os.RemoveAll(dir) }()
	create := func(name string) *ledger.Ledger {
		return must(ledger.Create(ctx, ledger.Dir(filepath.Join(dir, name)), ledger.Settings{}, ledger.Options{KeyStore: attest.Ephemeral()}))
	}
	recorded, rerun := create("recorded"), create("rerun")

	route := host.Route{Family: "openai", Transport: "direct"}
	models := host.Matrix{"openai": {ledger.ClassSynthesize: {"large", "small"}}}
	provider := func(_ context.Context, r host.Request, stream func(string) error) (host.Response, error) {
		fmt.Println("calling", r.Model)
		if r.Model == "large" {
			return host.Response{}, errors.New("overloaded")
		}
		return host.Response{}, stream("Hello.")
	}
	greet := func(h *host.Host) {
		session := must(h.Session(ctx, host.Identity{ID: "s1"}, route))
		result := must(session.Turn("t1").Synthesize(ctx, host.Call{
			Body: func(_ host.Route, model string) ([]byte, error) { return fmt.Appendf(nil, `{"model":%q}`, model), nil },
		}))
		fmt.Println(result.Model, "said", result.Text)
	}

	greet(must(host.Open(ctx, recorded, host.Config{Models: models, Providers: map[host.Route]host.Provider{route: provider}})))
	again := must(host.Open(ctx, rerun, host.Config{Models: models, Replay: recorded.Reader}))
	greet(again)
	fmt.Println(errors.Join(again.Replayed(), recorded.Close(), rerun.Close()))
	// Output:
	// calling large
	// calling small
	// small said Hello.
	// small said Hello.
	// <nil>
}
