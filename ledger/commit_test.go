package ledger_test

import (
	"context"
	"errors"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ledgerctl/ledgerctl/attest"
	"github.com/ledgerctl/ledgerctl/ledger"
)

// crowd has 32 writers send 40 calls each, every call by two of them, and
// returns the acknowledgements. midway runs once, when a third are in.
func (b *bench) crowd(midway func()) (acks map[int64][]ledger.Ack, failed int) {
	acks = map[int64][]ledger.Ack{}
	var mu sync.Mutex
	var writers sync.WaitGroup
	var sent atomic.Int64
	for w := range 32 {
		writers.Go(func() {
			for n := range 40 {
				if sent.Add(1) == 400 {
					midway()
				}
				ack, err := b.Append(b.t.Context(), call("s", w/2*40+n, "u"))
				mu.Lock()
				if err != nil {
					failed++
				} else {
					acks[ack.Seq] = append(acks[ack.Seq], ack)
				}
				mu.Unlock()
			}
		})
	}
	writers.Wait()
	return acks, failed
}

func (b *bench) wantStored(acks map[int64][]ledger.Ack) {
	b.t.Helper()
	for seq, same := range acks {
		for _, ack := range same {
			if e := ok(b.Entry(b.t.Context(), seq))(b.t); e.Hash != ack.Hash {
				b.t.Fatalf("row %d is not the one acknowledged", seq)
			}
		}
	}
	b.verify()
}

func TestACrowdStoresEachCallOnce(t *testing.T) {
	t.Setenv("LEDGERCTL_HOME", t.TempDir())
	b := newBench(t, ledger.Settings{})
	acks, failed := b.crowd(func() {
		if _, err := b.Rotate(t.Context(), nil, operator); err != nil {
			t.Error(err)
		}
	})
	if failed > 0 || len(acks) != 16*40 {
		t.Fatalf("%d failures, and %d rows", failed, len(acks))
	}
	for seq, same := range acks {
		if len(same) != 2 || same[0].Duplicate == same[1].Duplicate {
			t.Fatalf("row %d was acknowledged as %+v", seq, same)
		}
	}
	b.wantStored(acks)
}

func TestNoCommitFollowsOneThatFailed(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("an open file cannot be renamed")
	}
	b := newBench(t, ledger.Settings{})
	segment := b.path("rows/000000000000.jsonl")
	acks, failed := b.crowd(func() {
		if err := os.Rename(segment, segment+".away"); err != nil {
			t.Error(err)
		}
	})
	if failed == 0 || b.Close() == nil {
		t.Fatal("the writer went on without its file")
	}
	check(t, os.Rename(segment+".away", segment))
	b.Ledger = ok(ledger.Open(t.Context(), ledger.Dir(b.dir), b.options))(t)
	b.wantStored(acks)
}

// A flakyStore fails every seventh request to sign.
type flakyStore struct {
	attest.KeyStore
	requests atomic.Int64
	flaky    atomic.Bool
}

func (s *flakyStore) Sign(ctx context.Context, messages [][]byte) ([][]byte, error) {
	if s.flaky.Load() && s.requests.Add(1)%7 == 0 {
		return nil, errors.New("busy")
	}
	return s.KeyStore.Sign(ctx, messages)
}

func TestACrowdOutlivesAFailingKeystore(t *testing.T) {
	b := newBench(t, ledger.Settings{})
	store := &flakyStore{KeyStore: b.options.KeyStore}
	b.options.KeyStore = store
	b.reopen()
	acks, _ := b.crowd(func() { store.flaky.Store(true) })
	if store.flaky.Store(false); store.requests.Load() < 7 {
		t.Fatal("the keystore never failed")
	}
	b.add(call("after", 0, "u"))
	b.wantStored(acks)
}
