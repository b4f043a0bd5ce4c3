package playback

import (
	"bytes"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/ledgerctl/ledgerctl/redact"
)

// remember notes the value behind each token of a live request.
func (s *session) remember(edits []redact.Edit) {
	for _, edit := range edits {
		for _, at := range redact.FindTokens([]byte(edit.Replacement)) {
			if s.values == nil {
				s.values = map[string]string{}
			}
			s.values[edit.Replacement[at[0]:at[1]]] = edit.Value
		}
	}
}

// restore puts back the values that the program itself has sent in this
// session. Other tokens stay: nobody has their values any more.
func (p *Player) restore(in *session, resp Response) Response {
	tokens := redact.FindTokens(resp.Body)
	if len(tokens) == 0 {
		return resp
	}
	mediaType := resp.Header.Get("Content-Type")
	inJSON := strings.Contains(mediaType, "json") || strings.Contains(mediaType, "event-stream") || jsontext.Value(resp.Body).IsValid()

	p.mu.Lock()
	defer p.mu.Unlock()
	var restored redact.Result
	var nesting stringNesting
	copied := 0
	for _, at := range tokens {
		value, sent := in.values[string(resp.Body[at[0]:at[1]])]
		if !sent {
			continue
		}
		if inJSON {
			for range nesting.after(resp.Body[copied:at[0]]) {
				quoted, _ := jsontext.AppendQuote(nil, value) // invalid UTF-8 is replaced
				value = string(quoted[1 : len(quoted)-1])
			}
		}
		restored.Edits = append(restored.Edits, redact.Edit{Start: at[0], End: at[1], Replacement: value})
		restored.Text = append(append(restored.Text, resp.Body[copied:at[0]]...), value...)
		copied = at[1]
	}
	restored.Text = append(restored.Text, resp.Body[copied:]...)
	resp.Body, resp.Chunks = restored.Text, restored.Offsets(resp.Chunks)
	return resp
}

// stringNesting follows JSON text far enough to tell a string from a string
// that holds JSON itself, as a tool call's arguments do.
type stringNesting struct {
	inString, escaped, holdsJSON bool
}

// after reads more text and returns how often a value is escaped at its end.
func (n *stringNesting) after(text []byte) int {
	for i, c := range text {
		switch {
		case n.escaped:
			n.escaped = false
		case c == '\\':
			n.escaped = true
		case c == '\n':
			n.inString = false
		case c == '"':
			n.inString = !n.inString
			n.holdsJSON = bytes.HasPrefix(text[i+1:], []byte(`{\"`))
		}
	}
	if n.inString && n.holdsJSON {
		return 2
	}
	return 1
}
