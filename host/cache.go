package host

import (
	"bytes"
	"container/list"
	"fmt"
	"sync"

	"github.com/ledgerctl/ledgerctl/fingerprint"
)

// A cache keeps whole, successful answers, and drops the least recently used.
type cache struct {
	mu     sync.Mutex
	free   int // bytes
	recent list.List
	byKey  map[string]*list.Element
}

type cached struct {
	key         string
	size        int
	body        []byte
	status      int
	servedModel string
	chunks      []string
}

func newCache(size int) *cache { return &cache{free: size, byKey: map[string]*list.Element{}} }

// cacheKey keeps one person's answers from reaching another, and from being
// stored under a data key that their erasure would not destroy.
func cacheKey(id Identity, r Request) string {
	return fmt.Sprintf("%q %s", []string{id.Tenant, id.Subject, r.Family, r.Transport, r.Model},
		fingerprint.Of(fingerprint.Request{Body: r.Body}))
}

// response has no usage or cost, which the first call's row has counted.
func (c *cached) response() Response {
	return Response{Body: bytes.Clone(c.body), HTTPStatus: c.status, ServedModel: c.servedModel}
}

func (c *cache) get(key string) *cached {
	if key == "" {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	element := c.byKey[key]
	if element == nil {
		return nil
	}
	c.recent.MoveToFront(element)
	return element.Value.(*cached)
}

func (c *cache) put(key string, response Response, chunks []string) {
	const entryOverhead, chunkOverhead = 256, 16
	entry := &cached{key, entryOverhead + len(key) + len(response.Body), bytes.Clone(response.Body), response.HTTPStatus, response.ServedModel, chunks}
	for _, chunk := range chunks {
		entry.size += chunkOverhead + len(chunk)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byKey[key] != nil {
		return
	}
	c.byKey[key], c.free = c.recent.PushFront(entry), c.free-entry.size
	for c.free < 0 {
		oldest := c.recent.Remove(c.recent.Back()).(*cached)
		delete(c.byKey, oldest.key)
		c.free += oldest.size
	}
}
