package redact

import (
	"github.com/ledgerctl/ledgerctl/internal/fault"
	"github.com/ledgerctl/ledgerctl/redact/internal/detect"
)

// A Policy holds a user's own rules.
type Policy struct{}

// ParsePolicy reads a policy file.
func ParsePolicy(name string, data []byte) (*Policy, error) {
	return nil, fault.Refused("%s: policy files are not supported yet", name)
}

func (p *Policy) needsKey() bool { return false }

type hit struct {
	start, end      int
	kind, value     string
	bare, continued bool
	layers          int
}

func (s *scrubber) find(text []byte) (hits []hit) {
	done := 0
	for _, m := range detect.First(text, s.personal) {
		if m.Start >= done && tokenLen(text[m.Start:]) == 0 {
			hits = append(hits, hit{start: m.Start, end: m.End, kind: m.Kind, value: string(text[m.Start:m.End])})
			done = m.End
		}
	}
	return hits
}
