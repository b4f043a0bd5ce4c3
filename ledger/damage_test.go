package ledger_test

import (
	"bytes"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ledgerctl/ledgerctl/chain"
	"github.com/ledgerctl/ledgerctl/ledger"
)

func (b *bench) verifyError() error {
	r := ledger.NewReader(ledger.Dir(b.dir), ledger.Options{})
	defer r.Close() //nolint:errcheck // it only read
	_, err := r.Verify(b.t.Context(), ledger.VerifyOptions{Options: b.trust()})
	return err
}

func TestEveryFlippedByteOfALedgerFails(t *testing.T) {
	for _, payloads := range []string{chain.PayloadsSealed, chain.PayloadsClear} {
		b := newBench(t, ledger.Settings{Payloads: payloads})
		b.add(call("s", 0, "u"))
		check(t, b.Close())
		for _, pattern := range []string{"checkpoint", "rows/*", "payloads/*", "keyring/datakeys"} {
			for _, path := range ok(filepath.Glob(filepath.Join(b.dir, pattern)))(t) {
				f := ok(os.OpenFile(path, os.O_RDWR, 0))(t)
				for i, c := range ok(os.ReadFile(path))(t) {
					ok(f.WriteAt([]byte{c ^ 1<<(i%8)}, int64(i)))(t)
					if err := b.verifyError(); !errors.Is(err, chain.ErrEvidence) {
						t.Fatalf("byte %d of %s: got %v", i, path, err)
					}
					ok(f.WriteAt([]byte{c}, int64(i)))(t)
				}
				check(t, f.Close())
			}
		}
		check(t, b.verifyError())
	}
}

// large has a sealed segment and a plain one.
func large(t *testing.T) *bench {
	b := newBench(t, ledger.Settings{Sign: chain.SignCommit})
	long := strings.Repeat("x", 250)
	for first := 0; first < 9000; first += 1000 {
		var calls []ledger.Record
		for n := range 1000 {
			calls = append(calls, ledger.Call{SessionID: "s", TurnID: long, Model: long, MessageID: long, SeqWithinTurn: int64(first + n)})
		}
		ok(b.AppendAll(t.Context(), calls...))(t)
	}
	check(t, b.Close())
	return b
}

func TestDamageUnderTheCheckpointIsNeverBuiltOn(t *testing.T) {
	b := large(t)
	sealed := filepath.Join(b.dir, "rows", "000000000000.jsonl.zst")
	whole := ok(os.ReadFile(sealed))(t)
	for class, damage := range map[chain.Class]func(){
		chain.ClassMalformed: func() {
			check(t, os.WriteFile(sealed, bytes.Replace(whole, whole[9000:9008], []byte("damaged!"), 1), 0o666))
		},
		chain.ClassMissing: func() { check(t, os.Remove(sealed)) },
	} {
		damage()
		if p := wantClass(t, b.verifyError(), class); class == chain.ClassMissing && p.Rows[1] < 5000 {
			t.Errorf("the missing range is %v", p.Rows)
		}
		if _, err := ledger.Open(t.Context(), ledger.Dir(b.dir), b.options); !errors.Is(err, chain.ErrEvidence) {
			t.Errorf("%s: opening gives %v", class, err)
		}
		check(t, os.WriteFile(sealed, whole, 0o666))
		b.reopen()
		check(t, b.Close())
	}
}

func TestATornTailIsSetAside(t *testing.T) {
	b := newBench(t, ledger.Settings{})
	earlier := ok(b.Checkpoint(t.Context()))(t)
	b.add(call("s", 0, "u"), call("s", 1, "u"), call("t", 0, "u"))
	check(t, b.Close())
	segment := filepath.Join(b.dir, "rows", "000000000000.jsonl")
	check(t, os.WriteFile(filepath.Join(b.dir, "checkpoint"), earlier, 0o666))
	check(t, os.Truncate(segment, ok(os.Stat(segment))(t).Size()-20))

	v := b.verify()
	if v.Size != 1 || v.Tail.Rows != 2 || v.Tail.TornBytes == 0 {
		t.Fatalf("size %d, tail %+v", v.Size, v.Tail)
	}
	ok(b.payload(2))(t) // a reader sees acknowledged rows before any recovery
	b.reopen()
	aside := ok(os.ReadFile(filepath.Join(b.dir, "aside", "000000000003-0.jsonl")))(t)
	if e := ok(b.Entry(t.Context(), 3))(t); e.Kind != chain.KindRecovery || e.Count != v.Tail.TornBytes || len(aside) != int(e.Count) {
		t.Fatalf("row 3 is %s", e.Line)
	}
	if seqs := b.add(call("t", 0, "u")); seqs[0] != 4 || b.verify().Tail != nil {
		t.Fatalf("the lost call came back as %v", seqs)
	}
}

func TestADamagedCacheChangesNoAnswer(t *testing.T) {
	b := newBench(t, ledger.Settings{})
	random := rand.New(rand.NewPCG(4, 2))
	for round := range 12 {
		b.add(call("s", round, "u"))
		check(t, b.Close())
		check(t, filepath.WalkDir(filepath.Join(b.dir, "cache"), func(path string, entry fs.DirEntry, err error) error {
			if data, _ := os.ReadFile(path); len(data) > 0 && random.IntN(3) == 0 {
				data[random.IntN(len(data))] ^= 0x55
				return os.WriteFile(path, data, 0o666)
			}
			return err
		}))
		ok(chain.VerifyProof(ok(b.reader().Prove(t.Context(), 1))(t), b.trust()))(t)
		b.reopen()
		if ack := ok(b.Append(t.Context(), call("s", 0, "u")))(t); !ack.Duplicate || b.verify().Size != int64(round)+2 {
			t.Fatalf("round %d: %+v", round, ack)
		}
		ok(chain.VerifyProof(ok(b.ProveSession(t.Context(), "", "s"))(t), b.trust()))(t)
	}
}

func TestReadersWriteNothing(t *testing.T) {
	b := twoPeople(t)
	check(t, b.Close())
	for _, name := range []string{"cache", "intents", "lock"} {
		check(t, os.RemoveAll(filepath.Join(b.dir, name)))
	}
	before := len(ok(os.ReadDir(b.dir))(t))
	b.verify()
	ok(chain.VerifyProof(ok(b.reader().ProveSession(t.Context(), "", "a"))(t), b.trust()))(t)
	if after := ok(os.ReadDir(b.dir))(t); len(after) != before {
		t.Fatalf("reading left %v", after)
	}
}
