package redact

import (
	"bytes"
	"slices"

	"github.com/ledgerctl/ledgerctl/redact/internal/detect"
)

// maxDepth is the nesting beyond which JSON is read as plain text.
const maxDepth = 10_000

// A walker reads JSON in place. Unlike a decoder it keeps every offset, and it
// takes a document that was cut off as far as it goes.
type walker struct {
	*finder
	text  []byte
	pos   int
	depth int
	// root is the length of finder.path where this document begins.
	root int
	// events is set in an event stream, where a value may span data lines.
	events bool
	// streamed is set where the top-level values may be a response's chunks.
	streamed bool
	// turn counts the texts of a Gemini request's history.
	turn uint64
	// cut is set when the text ends inside an object.
	cut    bool
	deltas []delta
}

// structured reads text as an event stream or as a sequence of JSON values,
// and reports false, leaving no hits, if it is neither.
func (f *finder) structured(text, field []byte) bool {
	start := 0
	if bytes.HasPrefix(text, []byte("\uFEFF")) {
		start = len("\uFEFF")
	}
	for start < len(text) && isSpace(text[start]) {
		start++
	}
	if start == len(text) {
		return false
	}
	isJSON := text[start] == '{' || text[start] == '[' || text[start] == '"'
	if !isJSON && !isEventStream(text[start:]) || len(detect.NamedSecret(nil, field, text)) > 0 {
		return false
	}
	w := walker{finder: f, text: text, pos: start, root: len(f.path), events: !isJSON}
	first := len(f.hits)
	if w.events {
		w.eventStream()
	} else if !w.sequence() {
		f.hits = f.hits[:first]
		return false
	}
	if len(w.deltas) > 0 {
		w.joinDeltas()
		slices.SortFunc(f.hits[first:], func(a, b hit) int { return a.start - b.start })
	}
	return true
}

func isSpace(c byte) bool { return c == ' ' || c == '\n' || c == '\r' || c == '\t' }

func (w *walker) sequence() bool {
	w.streamed = len(w.path) == 0
	for w.more() {
		if c := w.text[w.pos]; c != '{' && c != '[' && c != '"' || !w.value(nil) {
			return false
		}
	}
	return true
}

// more skips white space and reports whether any text is left.
func (w *walker) more() bool {
	for ; w.pos < len(w.text); w.pos++ {
		c := w.text[w.pos]
		if c > ' ' {
			if c != 'd' || !w.events || !startsDataLine(w.text, w.pos) {
				return true
			}
			w.pos += len(dataField) - 1
		} else if !isSpace(c) {
			return true
		}
	}
	return false
}

// value reads the value at pos, held by the member field. Like the methods it
// calls, it reports false on a syntax error and true at the end of the text.
func (w *walker) value(field []byte) bool {
	switch c := w.text[w.pos]; c {
	case '{', '[':
		if w.depth >= maxDepth {
			return false
		}
		w.depth++
		w.pos++
		ok := c == '{' && w.object() || c == '[' && w.array(field)
		w.depth--
		return ok
	case '"':
		start, end := w.quoted()
		if !w.holdDelta(field, start, end) {
			w.str(start, end, field)
		}
		return true
	}
	return w.scalar(field)
}

func (w *walker) array(field []byte) bool {
	for w.more() {
		if w.text[w.pos] == ']' {
			w.pos++
			return true
		}
		if !w.value(field) || !w.endOfItem(']') {
			return false
		}
	}
	return true
}

func (w *walker) object() bool {
	firstDelta := len(w.deltas)
	var address address
	closed := false
	for w.more() {
		if w.text[w.pos] == '}' {
			w.pos++
			closed = true
			break
		}
		if w.text[w.pos] != '"' {
			return false
		}
		name := w.name()
		if !w.more() {
			break
		}
		if w.text[w.pos] != ':' {
			return false
		}
		if w.pos++; !w.more() {
			break
		}
		start := w.pos
		if !w.member(name) {
			return false
		}
		if w.streamed {
			address.note(name, w.text[start:w.pos])
		}
		if !w.endOfItem('}') {
			return false
		}
	}
	w.cut = !closed
	if len(w.path)-w.root == 1 && string(w.path[w.root]) == "contents" {
		w.numberTurn(w.deltas[firstDelta:], address.fromModel)
	}
	if len(w.path)-w.root <= maxDeltaDepth {
		address.apply(w.deltas[firstDelta:], len(w.path))
	}
	return true
}

func (w *walker) endOfItem(closing byte) bool {
	if !w.more() || w.text[w.pos] == closing {
		return true
	}
	w.pos++
	return w.text[w.pos-1] == ','
}

// name reads a member's name, which can hold a value like any other string.
func (w *walker) name() []byte {
	start, end := w.quoted()
	name := w.text[start:end]
	if detect.IsPlainName(name) && len(w.policy.patterns) == 0 && w.policy.words == nil {
		return name
	}
	forced := w.forced
	w.forced = ""
	w.str(start, end, nil)
	w.forced = forced
	if bytes.IndexByte(name, '\\') >= 0 {
		return backslashes.decode(nil, name)
	}
	return name
}

func (w *walker) member(name []byte) bool {
	w.path = append(w.path, name)
	outer := w.scope
	if len(w.policy.paths) > 0 {
		if kind, ok := w.policy.kindAt(w.path); ok {
			w.scope = scope{forced: kind, exempt: kind == ""}
		}
	}
	ok := w.value(name)
	w.path, w.scope = w.path[:len(w.path)-1], outer
	return ok
}

// quoted passes over the string at pos and returns the span inside its quotes.
func (w *walker) quoted() (start, end int) {
	start = w.pos + 1
	for end = start; ; end++ {
		n := bytes.IndexByte(w.text[end:], '"')
		if n < 0 {
			w.pos = len(w.text)
			return start, start + len(withoutCutEscape(w.text[start:]))
		}
		end += n
		if !endsInEscape(w.text[start:end]) {
			w.pos = end + 1
			return start, end
		}
	}
}

func endsInEscape(text []byte) bool {
	odd := false
	for i := len(text) - 1; i >= 0 && text[i] == '\\'; i-- {
		odd = !odd
	}
	return odd
}

func withoutCutEscape(text []byte) []byte {
	if endsInEscape(text) {
		return text[:len(text)-1]
	}
	return text
}

// str reads the inside of a JSON string.
func (w *walker) str(start, end int, field []byte) {
	f, raw, first := w.finder, w.text[start:end], len(w.hits)
	if bytes.IndexByte(raw, '\\') < 0 || !f.decoded(backslashes, raw, func(text []byte) { f.content(text, field) }) {
		f.content(raw, field)
	}
	f.shift(first, start)
	for i := first; i < len(f.hits); i++ {
		f.hits[i].layers++
	}
}

// scalar reads a number or a literal. A number that is a sensitive value as a
// whole becomes a string.
func (w *walker) scalar(field []byte) bool {
	start, integer := w.pos, true
	for ; w.pos < len(w.text); w.pos++ {
		if c := w.text[w.pos]; !isDigit(c) {
			if c != '.' && c != '-' && c != '+' && (c|0x20 < 'a' || c|0x20 > 'z') {
				break
			}
			integer = false
		}
	}
	text := w.text[start:w.pos]
	if !integer && !isNumber(text) {
		for _, literal := range [...]string{"null", "true", "false", "NaN", "Infinity", "-Infinity"} {
			if string(text) == literal || w.pos == len(w.text) && bytes.HasPrefix([]byte(literal), text) {
				return true
			}
		}
		return false
	}
	if len(text) == 0 {
		return false
	}
	if w.forced == "" && (!integer || len(text) < 4) {
		return true
	}
	first := len(w.hits)
	if w.prose(text, field); len(w.hits) > first && w.hits[first].value == string(text) {
		w.hits[first].bare = true
		w.shift(first, start)
	} else {
		w.hits = w.hits[:first]
	}
	return true
}

// isNumber accepts a JSON number or the start of one, but not 555-0142 or 10.0.0.1.
func isNumber(text []byte) bool {
	i := 0
	digits := func() {
		for i < len(text) && isDigit(text[i]) {
			i++
		}
	}
	accept := func(a, b byte) bool {
		if i < len(text) && (text[i] == a || text[i] == b) {
			i++
			return true
		}
		return false
	}
	accept('-', '-')
	if i == len(text) || !isDigit(text[i]) {
		return false
	}
	if digits(); accept('.', '.') {
		digits()
	}
	if accept('e', 'E') {
		accept('+', '-')
		digits()
	}
	return i == len(text)
}
