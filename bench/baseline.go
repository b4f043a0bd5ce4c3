package main

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"log"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/gowebpki/jcs"

	"github.com/ledgerctl/ledgerctl/ledger"
)

// The baseline is what one writes first: encoding/json, jcs, crypto/ed25519,
// one fsync for each row, and a verifier on one goroutine.
type baseline struct {
	sync.Mutex
	file *os.File
	key  ed25519.PrivateKey
	seq  int
	prev string
}

type plainEntry struct {
	Row json.RawMessage `json:"row"`
	Sig []byte          `json:"sig"`
}

func hashHex(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

func baselineWriter(dir string, _ int) writer {
	return &baseline{file: must(os.Create(filepath.Join(dir, "rows"))), key: ed25519.NewKeyFromSeed(make([]byte, 32)), prev: strings.Repeat("0", 64)}
}

func (b *baseline) append(n int) {
	b.Lock()
	defer b.Unlock()
	row := must(jcs.Transform(must(json.Marshal(newPlainRow(n, b.seq, b.prev)))))
	b.seq, b.prev = b.seq+1, hashHex(row)
	must(b.file.Write(append(must(json.Marshal(plainEntry{row, ed25519.Sign(b.key, rowMessage(b.prev))})), '\n')))
	check(b.file.Sync())
}

func (b *baseline) close() { check(b.file.Close()) }

// baselineVerifyRate checks the first rows of our ledger, from memory.
func baselineVerifyRate(dir string) float64 {
	reader := ledger.NewReader(ledger.Dir(dir), ledger.Options{})
	defer func() { check(reader.Close()) }()
	var lines [][]byte
	for e, err := range reader.Rows(ctx, ledger.Filter{To: 5000}) {
		lines = append(lines, must(e, err).Line)
	}
	key, prev := must(reader.Status(ctx)).Key.PublicKey(), strings.Repeat("0", 64)
	return perSecond(len(lines), func() {
		for seq, line := range lines {
			var entry plainEntry
			var row plainRow
			check(json.Unmarshal(line, &entry))
			check(json.Unmarshal(entry.Row, &row))
			hash := hashHex(must(jcs.Transform(entry.Row)))
			if row.Seq != seq || row.Prev != prev || !ed25519.Verify(key, rowMessage(hash), entry.Sig) {
				log.Panicf("the baseline rejects row %d", seq)
			}
			prev = hash
		}
	})
}
