package schema

// Spec holds exactly one resource's settings, or none for a resource that does not exist.
type Spec struct {
	Sandbox *Sandbox `json:"sandbox,omitempty"`
	Image   *Image   `json:"image,omitempty"`
	Volume  *Volume  `json:"volume,omitempty"`
	Network *Network `json:"network,omitempty"`
}

// Exists reports whether the spec holds anything.
func (s Spec) Exists() bool { return s != Spec{} }

// Kind returns the kind of resource that the spec holds, or "".
func (s Spec) Kind() Kind {
	switch {
	case s.Sandbox != nil:
		return KindSandbox
	case s.Image != nil:
		return KindImage
	case s.Volume != nil:
		return KindVolume
	case s.Network != nil:
		return KindNetwork
	}
	return ""
}
