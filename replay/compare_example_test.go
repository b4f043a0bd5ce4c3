package replay_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/ledgerctl/ledgerctl/attest"
	"github.com/ledgerctl/ledgerctl/ledger"
	"github.com/ledgerctl/ledgerctl/replay"
)

func ExampleCompare() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "ledgers")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	record := func(name, request string) *ledger.Ledger {
		l, err := ledger.Create(ctx, ledger.Dir(filepath.Join(dir, name)), ledger.Settings{}, ledger.Options{KeyStore: attest.Ephemeral()})
		if err == nil {
			_, err = l.Append(ctx, ledger.Call{SessionID: name, TurnID: "t1", Model: "m", Request: ledger.Request{Body: []byte(request)}})
		}
		if err != nil {
			log.Fatal(err)
		}
		return l
	}
	before, after := record("monday", `{"temperature":0.2}`), record("tuesday", `{"temperature":0.7}`)
	defer func() { _, _ = before.Close(), after.Close() }()

	_, err = replay.Compare(ctx, before, after, ledger.Filter{})
	if d, ok := errors.AsType[*replay.DivergenceError](err); ok {
		fmt.Println(d.Kind, "row", d.Call.Seq, d.Part, d.Path, "byte", d.Offset, d.Want, d.Got)
	}
	// Output: changed row 1 request body $.temperature byte 17 0.2 0.7
}
