package main

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"io"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	voi "github.com/oasisprotocol/curve25519-voi/primitives/ed25519"
	"github.com/transparency-dev/tessera"
	"github.com/transparency-dev/tessera/api"
	"github.com/transparency-dev/tessera/client"
	"github.com/transparency-dev/tessera/fsck"
	"github.com/transparency-dev/tessera/storage/posix"
	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
	"k8s.io/klog/v2"
)

var tesseraKeys = sync.OnceValues(func() (note.Signer, note.Verifier) {
	klog.LogToStderr(false)
	klog.SetOutput(io.Discard)
	private, public, err := note.GenerateKey(rand.Reader, origin)
	check(err)
	return must(note.NewSigner(private)), must(note.NewVerifier(public))
})

type tesseraLog struct {
	*tessera.Appender
	shutdown func(context.Context) error
	cancel   context.CancelFunc
	key      voi.PrivateKey // nil if rows are not signed
}

// tesseraWriter uses the batch sizes and ages that suit each number of writers.
// With signing, each writer canonicalizes and signs its own row.
func tesseraWriter(signing bool) func(dir string, writers int) writer {
	return func(dir string, writers int) writer {
		signer, _ := tesseraKeys()
		options := tessera.NewAppendOptions().WithCheckpointSigner(signer).WithCheckpointInterval(100*time.Millisecond).WithBatching(64, 10*time.Millisecond)
		if writers > 64 {
			options.WithBatching(512, 20*time.Millisecond)
		}
		running, cancel := context.WithCancel(ctx)
		appender, shutdown, _, err := tessera.NewAppender(running, must(posix.New(running, posix.Config{Path: dir})), options)
		check(err)
		log := &tesseraLog{Appender: appender, shutdown: shutdown, cancel: cancel}
		if signing {
			log.key = voi.NewKeyFromSeed(make([]byte, 32))
		}
		return log
	}
}

var somePrev = hashHex(nil)

func (t *tesseraLog) append(n int) {
	entry := jsontext.Value(must(json.Marshal(newPlainRow(n, n, somePrev))))
	if t.key != nil {
		check(entry.Canonicalize())
		sig := voi.Sign(t.key, rowMessage(hashHex(entry)))
		entry = []byte(`{"row":` + string(entry) + `,"sig":"` + base64.StdEncoding.EncodeToString(sig) + `"}`)
	}
	must(t.Add(ctx, tessera.NewEntry(entry))())
}

func (t *tesseraLog) close() {
	check(t.shutdown(ctx))
	t.cancel()
	time.Sleep(50 * time.Millisecond) // its goroutines end by themselves
}

func hashBundle(data []byte) (hashes [][]byte, err error) {
	var bundle api.EntryBundle
	err = bundle.UnmarshalText(data)
	for _, entry := range bundle.Entries {
		hash := tlog.RecordHash(entry)
		hashes = append(hashes, hash[:])
	}
	return hashes, err
}

func fsckRate(dir string) float64 {
	_, verifier := tesseraKeys()
	return perSecond(*rows, func() {
		check(fsck.New(origin, verifier, client.FileFetcher{Root: dir}, hashBundle, fsck.Opts{N: 8}).Check(ctx))
	})
}

// A builder keeps every tile that it has read, so each proof gets a new one, as
// it would on a server that cannot hold the tree in memory.
func tesseraPathTime(dir string) float64 {
	return proofTime(func(seq int) {
		builder := must(client.NewProofBuilder(ctx, uint64(*rows), client.FileFetcher{Root: dir}.ReadTile))
		must(builder.InclusionProof(ctx, uint64(seq)))
	})
}
