package archive

import (
	"bytes"
	"errors"
	"testing"

	"github.com/ledgerctl/ledgerctl/internal/fault"
)

func TestBadPlacesAreRefusedBeforeAnyRequest(t *testing.T) {
	for _, c := range []Config{
		{"s3://b/p", "s3://k", 0},
		{"s3://b/p", "s3://k", maxRetainDays + 1},
		{"b/p", "s3://k", 1},
		{"s3://key:secret@b/p", "s3://k", 1},
		{"s3://host:9000/b", "s3://k", 1},
		{"s3://b/../p", "s3://k", 1},
		{"s3://b/p", "keys", 1},
	} {
		if _, err := Open(t.Context(), c); !errors.Is(err, fault.ErrRefused) {
			t.Errorf("%v: got %v", c, err)
		}
	}
	for _, url := range []string{"s3://b/p?size=0", "s3://b/p?size=x", "s3://b/p?keys=s3://k"} {
		if _, err := OpenSource(t.Context(), url); !errors.Is(err, fault.ErrRefused) {
			t.Errorf("%s: got %v", url, err)
		}
	}
}

func FuzzSplitItems(f *testing.F) {
	f.Add(joinItems([][]byte{[]byte("a"), nil, []byte("bc")}), int64(3))
	f.Fuzz(func(t *testing.T, pack []byte, n int64) {
		if items, ok := splitItems(pack, n); ok && (int64(len(items)) != n || !bytes.Equal(joinItems(items), pack)) {
			t.Errorf("%x split into %x", pack, items)
		}
	})
}

func FuzzParseManifest(f *testing.F) {
	f.Add([]byte(`{"format":"` + format + `","folder":"0123456789abcdef","size":2,"dataKeys":1,"rows":{"version":"v"}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		m := parseManifest(data)
		if !m.follows(new(manifest)) {
			return
		}
		// Readers allocate by these numbers.
		for _, k := range keyRanges([]*manifest{m}) {
			if k.len() < 1 || k.len() > segmentRows {
				t.Errorf("%s brings %d keys", data, k.len())
			}
		}
	})
}
