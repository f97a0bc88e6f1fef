package docker

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/docker/docker/api/types/container"

	"github.com/sandform/sandform/schema"
)

// Every field of the engine's Config and HostConfig must be as settingsOf
// gives it, which for most is zero, unless one of these tables names it.

// ignoredFields are not compared.
var ignoredFields = map[string]string{
	"Config.ExposedPorts": "inherited from the image; it opens nothing",
	"Config.ArgsEscaped":  "inherited from the image; Windows only",
	"Config.OnBuild":      "inherited from the image; only builds read it",
	"Config.Shell":        "inherited from the image; only builds read it",
	"HostConfig.Ulimits":  "the engine adds its own configured defaults, and no update can change them",
}

// mappedFields are read into the spec whole, where the one diff compares them, but the engine may respell them.
var mappedFields = []string{
	"Config.Image", "Config.Env", "Config.Labels",
	"HostConfig.CapAdd", "HostConfig.Devices", "HostConfig.RestartPolicy", "HostConfig.MemorySwap",
}

// completedFields are those that the engine adds to. Each function reports whether the result is in order.
var completedFields = map[string]func(expected, actual settings) bool{
	// The image's volumes, each of which must have got a mount of ours.
	"Config.Volumes": func(expected, actual settings) bool {
		for target := range actual.Volumes {
			if !expected.mounts(target) {
				return false
			}
		}
		return true
	},
	// The engine fills in what "NONE" leaves unset from the image.
	"Config.Healthcheck": func(expected, actual settings) bool {
		if healthOf(expected.Healthcheck) == nil {
			return healthOf(actual.Healthcheck) == nil
		}
		own := *actual.Healthcheck
		own.StartInterval = 0
		return reflect.DeepEqual(*expected.Healthcheck, own)
	},
	// The engine adds the log options of its own configuration.
	"HostConfig.LogConfig": func(expected, actual settings) bool {
		for option, value := range expected.Host.LogConfig.Config {
			if actual.Host.LogConfig.Config[option] != value {
				return false
			}
		}
		return actual.Host.LogConfig.Type == expected.Host.LogConfig.Type
	},
	// The engine turns SELinux labels off for a privileged container.
	"HostConfig.SecurityOpt": func(expected, actual settings) bool {
		return slices.Equal(expected.Host.SecurityOpt, slices.DeleteFunc(slices.Clone(actual.Host.SecurityOpt), func(option string) bool {
			return option == "label=disable" && actual.Host.Privileged
		}))
	},
	// These lists grow from release to release, and a user can only replace them whole.
	"HostConfig.MaskedPaths": func(_, actual settings) bool {
		return actual.Host.Privileged || containsAll(actual.Host.MaskedPaths, maskedPaths()...)
	},
	"HostConfig.ReadonlyPaths": func(_, actual settings) bool {
		return actual.Host.Privileged || containsAll(actual.Host.ReadonlyPaths, readonlyPaths()...)
	},
}

func maskedPaths() []string {
	return []string{"/proc/kcore", "/proc/keys", "/proc/scsi", "/sys/firmware"}
}

func readonlyPaths() []string {
	return []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"}
}

func containsAll(list []string, wanted ...string) bool {
	return !slices.ContainsFunc(wanted, func(item string) bool { return !slices.Contains(list, item) })
}

func (c settings) mounts(target string) bool {
	for _, m := range c.Host.Mounts {
		if m.Target == schema.CleanInner(target) {
			return true
		}
	}
	_, tmpfs := c.Host.Tmpfs[schema.CleanInner(target)]
	return tmpfs
}

// engineField is one field of Config or HostConfig.
type engineField struct {
	name  string
	index []int
}

func (f engineField) in(c settings) reflect.Value {
	if strings.HasPrefix(f.name, "Config.") {
		return reflect.ValueOf(c.Config).Elem().FieldByIndex(f.index)
	}
	return reflect.ValueOf(c.Host).Elem().FieldByIndex(f.index)
}

var engineFields = sync.OnceValue(func() (fields []engineField) {
	for _, t := range []reflect.Type{reflect.TypeFor[container.Config](), reflect.TypeFor[container.HostConfig]()} {
		for _, f := range reflect.VisibleFields(t) {
			if !f.Anonymous {
				fields = append(fields, engineField{name: t.Name() + "." + f.Name, index: f.Index})
			}
		}
	}
	return fields
})

var comparedFields = sync.OnceValue(func() []engineField {
	return slices.DeleteFunc(slices.Clone(engineFields()), func(f engineField) bool {
		return ignoredFields[f.name] != "" || slices.Contains(mappedFields, f.name)
	})
})

// unmanaged returns the actual value of each setting that is not as expected.
func unmanaged(expected, actual settings) map[string]string {
	var differing map[string]string
	for _, f := range comparedFields() {
		var same bool
		if inOrder := completedFields[f.name]; inOrder != nil {
			same = inOrder(expected, actual)
		} else {
			want, got := f.in(expected), f.in(actual)
			same = unset(want) && unset(got) || reflect.DeepEqual(want.Interface(), got.Interface())
		}
		if !same {
			if differing == nil {
				differing = map[string]string{}
			}
			value, _ := json.Marshal(f.in(actual).Interface()) // it came from JSON
			differing[f.name] = strings.Trim(string(value), `"`)
		}
	}
	return differing
}

// unset takes empty for nil, as the engine does. A pointer to a number is set even at zero.
func unset(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.Slice, reflect.Map:
		return v.Len() == 0
	case reflect.Pointer:
		return v.IsNil() || v.Elem().Kind() == reflect.Bool && !v.Elem().Bool()
	}
	return v.IsZero()
}
