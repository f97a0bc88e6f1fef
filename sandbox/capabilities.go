package sandbox

import (
	"slices"

	"github.com/sandform/sandform/schema"
)

// DockerCapabilities are those that Docker gives a container unless it is told otherwise.
var DockerCapabilities = []schema.Capability{
	"AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE", "NET_RAW",
	"SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT",
}

// EffectiveCapabilities returns what Docker makes of --cap-add and --cap-drop. An addition beats a drop.
func EffectiveCapabilities(add, drop []string) []schema.Capability {
	named := func(names []string) (capabilities []schema.Capability) {
		for _, name := range names {
			capabilities = append(capabilities, schema.CapabilityNamed(name))
		}
		return capabilities
	}
	added, dropped := named(add), named(drop)
	if slices.Contains(added, "ALL") {
		return []schema.Capability{"ALL"}
	}
	for _, capability := range DockerCapabilities {
		if !slices.Contains(dropped, "ALL") && !slices.Contains(dropped, capability) {
			added = append(added, capability)
		}
	}
	return schema.SortSet(added)
}
