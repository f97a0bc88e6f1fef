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
