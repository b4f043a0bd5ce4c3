package chain

import "time"

// A field ties a JSON name to its place in a struct. Each table is in
// canonical order, so one pass over it writes or reads an object.
type field[T any] struct {
	name string
	at   func(*T) any
	// required says when the field is written even if zero. Without it, a
	// zero value is left out.
	required func(*T) bool
}

// A table is an object's fields, with what lets a decoder find them quickly.
type table[T any] struct {
	fields   []field[T]
	heads    []uint32 // the head of each quoted name
	required uint64   // a bit for each field that may be
}

func newTable[T any](fields []field[T]) *table[T] {
	t := &table[T]{fields: fields}
	for i, f := range fields {
		t.heads = append(t.heads, head(f.name+`":`))
		if f.required != nil {
			t.required |= 1 << i
		}
	}
	return t
}

// head is the first four bytes of text, which must have as many.
func head(text string) uint32 {
	return uint32(text[0]) | uint32(text[1])<<8 | uint32(text[2])<<16 | uint32(text[3])<<24
}

// find returns the first field, at from or later, whose name opens text with
// its quotes and colon, or -1.
func (t *table[T]) find(text string, from int) int {
	if len(text) < 5 || text[0] != '"' {
		return -1
	}
	text = text[1:]
	want := head(text)
	for i := from; i < len(t.heads); i++ {
		if t.heads[i] != want {
			continue
		}
		name := t.fields[i].name
		if n := len(name); len(text) > n+1 && text[n] == '"' && text[n+1] == ':' && text[:n] == name {
			return i
		}
	}
	return -1
}

var rowTable, baseTable, usageTable, payloadTable = newTable(rowFields), newTable(baseFields), newTable(usageFields), newTable(payloadFields)

// fixedTime is a time of fixed width, which sorts as text.
type fixedTime time.Time

const fixedTimeLayout = "2006-01-02T15:04:05.000000Z"

func always[T any](*T) bool  { return true }
func isCall(r *Row) bool     { return r.Kind == KindCall }
func isEvent(r *Row) bool    { return r.Kind == KindEvent }
func hasSession(r *Row) bool { return r.SessionID != "" }
func hasTenant(r *Row) bool  { return r.TenantID != "" }

var rowFields = []field[Row]{
	{"actor", func(r *Row) any { return &r.Actor }, nil},
	{"algorithm", func(r *Row) any { return &r.Algorithm }, nil},
	{"auditRecordVersion", func(r *Row) any { return &r.Version }, always[Row]},
	{"byok", func(r *Row) any { return &r.BYOK }, nil},
	{"cacheHit", func(r *Row) any { return &r.CacheHit }, nil},
	{"callClass", func(r *Row) any { return &r.CallClass }, nil},
	{"ceilingDays", func(r *Row) any { return &r.CeilingDays }, nil},
	{"costMicros", func(r *Row) any { return &r.CostMicros }, nil},
	{"count", func(r *Row) any { return &r.Count }, nil},
	{"critical", func(r *Row) any { return &r.Critical }, nil},
	{"dataKeys", func(r *Row) any { return &r.DataKeys }, nil},
	{"entriesDigest", func(r *Row) any { return &r.EntriesDigest }, nil},
	{"event", func(r *Row) any { return &r.Event }, isEvent},
	{"eventSeq", func(r *Row) any { return &r.EventSeq }, isEvent},
	{"family", func(r *Row) any { return &r.Family }, nil},
	{"floorDays", func(r *Row) any { return &r.FloorDays }, nil},
	{"from", func(r *Row) any { return &r.From }, nil},
	{"holds", func(r *Row) any { return &r.Holds }, nil},
	{"httpStatus", func(r *Row) any { return &r.HTTPStatus }, nil},
	{"imported", func(r *Row) any { return &r.Imported }, nil},
	{"intentId", func(r *Row) any { return &r.IntentID }, nil},
	{"key", func(r *Row) any { return &r.Key }, nil},
	{"keyId", func(r *Row) any { return &r.KeyID }, always[Row]},
	{"kind", func(r *Row) any { return (*string)(&r.Kind) }, always[Row]},
	{"latencyMs", func(r *Row) any { return &r.LatencyMs }, nil},
	{"messageId", func(r *Row) any { return &r.MessageID }, nil},
	{"model", func(r *Row) any { return &r.Model }, isCall},
	{"occurredAt", func(r *Row) any { return &r.OccurredAt }, nil},
	{"origin", func(r *Row) any { return &r.Origin }, nil},
	{"outcome", func(r *Row) any { return &r.Outcome }, nil},
	{"payload", func(r *Row) any { return &r.Payload }, nil},
	{"payloads", func(r *Row) any { return &r.Payloads }, nil},
	{"period", func(r *Row) any { return &r.Period }, nil},
	{"predecessor", func(r *Row) any { return &r.Predecessor }, nil},
	{"prev", func(r *Row) any { return &r.Prev }, always[Row]},
	{"prevKeyRow", func(r *Row) any { return &r.PrevKeyRow }, nil},
	{"reasonCode", func(r *Row) any { return &r.ReasonCode }, nil},
	{"recordedAt", func(r *Row) any { return (*fixedTime)(&r.RecordedAt) }, always[Row]},
	{"refers", func(r *Row) any { return &r.Refers }, nil},
	{"restrictions", func(r *Row) any { return &r.Restrictions }, nil},
	{"rootTurnId", func(r *Row) any { return &r.RootTurnID }, nil},
	{"rows", func(r *Row) any { return &r.Rows }, nil},
	{"scope", func(r *Row) any { return &r.Scope }, nil},
	{"scrub", func(r *Row) any { return &r.Scrub }, nil},
	{"seq", func(r *Row) any { return &r.Seq }, always[Row]},
	{"seqWithinTurn", func(r *Row) any { return &r.SeqWithinTurn }, isCall},
	{"servedModel", func(r *Row) any { return &r.ServedModel }, nil},
	{"sessionId", func(r *Row) any { return &r.SessionID }, nil},
	{"sessionSeq", func(r *Row) any { return &r.SessionSeq }, hasSession},
	{"sign", func(r *Row) any { return &r.Sign }, nil},
	{"stageId", func(r *Row) any { return &r.StageID }, nil},
	{"tenantId", func(r *Row) any { return &r.TenantID }, hasSession},
	{"tenantSeq", func(r *Row) any { return &r.TenantSeq }, hasTenant},
	{"to", func(r *Row) any { return &r.To }, nil},
	{"transport", func(r *Row) any { return &r.Transport }, nil},
	{"turnId", func(r *Row) any { return &r.TurnID }, isCall},
	{"usage", func(r *Row) any { return &r.Usage }, isCall},
}

// baseFields keep their meaning in every version of the format.
var baseFields = func() (base []field[Row]) {
	for _, f := range rowFields {
		switch f.name {
		case "auditRecordVersion", "key", "keyId", "kind", "prev", "seq":
			base = append(base, f)
		}
	}
	return base
}()

var usageFields = []field[Usage]{
	{"cacheWriteTokens", func(u *Usage) any { return &u.CacheWriteTokens }, nil},
	{"cachedTokens", func(u *Usage) any { return &u.CachedTokens }, nil},
	{"inputTokens", func(u *Usage) any { return &u.InputTokens }, always[Usage]},
	{"outputTokens", func(u *Usage) any { return &u.OutputTokens }, always[Usage]},
	{"reasoningTokens", func(u *Usage) any { return &u.ReasoningTokens }, nil},
}

var payloadFields = []field[PayloadRef]{
	{"codec", func(p *PayloadRef) any { return &p.Codec }, always[PayloadRef]},
	{"dataKey", func(p *PayloadRef) any { return &p.DataKey }, nil},
	{"digest", func(p *PayloadRef) any { return &p.Digest }, always[PayloadRef]},
	{"stored", func(p *PayloadRef) any { return &p.Stored }, always[PayloadRef]},
}

// Texts yields the JSON name and value of each text field that is set.
func (r *Row) Texts(yield func(name, value string) bool) {
	for i := range rowFields {
		f := &rowFields[i]
		if s, ok := f.at(r).(*string); ok && *s != "" && !yield(f.name, *s) {
			return
		}
	}
}
