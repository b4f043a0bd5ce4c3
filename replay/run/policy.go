package run

// An Effect is the class of what a tool can do.
type Effect string

// The effect classes.
const (
	ReadOnly           Effect = "read_only"
	WorkspaceWrite     Effect = "workspace_write"
	Network            Effect = "network"
	ExternalSideEffect Effect = "external_side_effect"
	SecretAccess       Effect = "secret_access"
)

// A Decision is what a policy says about a call.
type Decision string

// The decisions.
const (
	Allow           Decision = "allow"
	RequireApproval Decision = "require_approval"
	Deny            Decision = "deny"
)

// A PolicyDecision is a decision with its reason. [Allow] has none.
type PolicyDecision struct {
	Decision Decision
	Reason   string
}

// DefaultPolicy is the posture for a host with no policy of its own: reading
// is allowed, workspace writes and network use need approval, and all else,
// an unknown class included, is denied.
//
// The state machine does not enforce it: a host may record any decision.
func DefaultPolicy(effect Effect) PolicyDecision {
	switch effect {
	case ReadOnly:
		return PolicyDecision{Decision: Allow}
	case WorkspaceWrite, Network:
		return PolicyDecision{RequireApproval, string(effect) + " needs approval"}
	}
	return PolicyDecision{Deny, string(effect) + " is denied by default"}
}
