package claims

import "slices"

// An AccessMode is a value of CSI's VolumeCapability.AccessMode.Mode, which converts to it:
//
//	claims.AccessMode(request.GetVolumeCapability().GetAccessMode().GetMode())
type AccessMode int32

const (
	singleNodeWriter AccessMode = iota + 1
	singleNodeReaderOnly
	multiNodeReaderOnly
	multiNodeSingleWriter
	multiNodeMultiWriter
	singleNodeSingleWriter
	singleNodeMultiWriter
)

func accessModeNames() []string {
	return []string{
		"UNKNOWN",
		"SINGLE_NODE_WRITER",
		"SINGLE_NODE_READER_ONLY",
		"MULTI_NODE_READER_ONLY",
		"MULTI_NODE_SINGLE_WRITER",
		"MULTI_NODE_MULTI_WRITER",
		"SINGLE_NODE_SINGLE_WRITER",
		"SINGLE_NODE_MULTI_WRITER",
	}
}

// String returns the name in the CSI specification.
func (m AccessMode) String() string { return nameOf(m, accessModeNames()) }

// mode returns the nearest Mode, which is what Acquire goes by.
func (m AccessMode) mode() Mode {
	switch m {
	case multiNodeReaderOnly:
		return ManyReaders
	case multiNodeSingleWriter, multiNodeMultiWriter:
		return ManyWriters
	default:
		return SingleNode
	}
}

// A capability is how a volume is published. Its mode is zero for a claim that Acquire made.
type capability struct {
	mode     AccessMode
	readOnly bool
}

func (c *Claim) capability() capability {
	mode := max(0, slices.Index(accessModeNames(), c.Attributes[accessModeKey]))
	return capability{mode: AccessMode(mode), readOnly: c.Attributes[readOnlyKey] != ""}
}

func (c capability) String() string {
	if c.readOnly {
		return c.mode.String() + ", read-only"
	}
	return c.mode.String()
}

// matches reports whether two publishes on one node ask for the same. A ReadWriteOnce volume goes
// from SINGLE_NODE_WRITER to one of the modes that refine it when a driver begins to support those.
func (c capability) matches(other capability) bool {
	refined := min(c.mode, other.mode) == singleNodeWriter && max(c.mode, other.mode) >= singleNodeSingleWriter
	return c.readOnly == other.readOnly && (c.mode == other.mode || refined)
}

// shares reports whether two nodes may have the volume.
func (c capability) shares(other capability) bool {
	multiNode := c.mode.mode() != SingleNode && other.mode.mode() != SingleNode
	allowsOneWriter := c.mode == multiNodeSingleWriter || other.mode == multiNodeSingleWriter
	bothWrite := c.writes() && other.writes()
	return multiNode && (!allowsOneWriter || !bothWrite)
}

func (c capability) writes() bool { return !c.readOnly && c.mode != multiNodeReaderOnly }
