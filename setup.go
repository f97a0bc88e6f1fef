package sandform

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/internal/atomicfile"
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/js"
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state"
)

// InitOptions say what Init does.
type InitOptions struct {
	Runtime string // of a new project
	Image   string // that a new project builds on
	Upgrade bool   // move the pins to what their references name now
}

// Init writes a project where there is none, and pins its images. It returns the files that it wrote.
func Init(ctx context.Context, source Source, options InitOptions) (written []string, err error) {
	runtime := cmp.Or(options.Runtime, defaultRuntime())
	if options.Runtime == "" && options.Image != "" {
		runtime = schema.RuntimeDocker
	}
	if !slices.Contains(Runtimes(), runtime) {
		return nil, fmt.Errorf("this version of Sandform has no runtime %q; it has: %s", runtime, strings.Join(Runtimes(), ", "))
	}
	if runtime == schema.RuntimeJS && options.Image != "" {
		return nil, errors.New("a JavaScript sandbox has no image; drop -image or -runtime")
	}
	if _, err = source.Find(); errors.Is(err, schema.ErrNoConfiguration) {
		written, err = scaffold(cmp.Or(source.Dir, "."), runtime, options.Image)
	} else if err == nil && options.Image != "" {
		err = errors.New("there is a configuration already, and -image is for a new one; edit its image instead")
	}
	if err != nil {
		return written, err
	}
	config, err := Validate(source)
	if err != nil {
		return written, err
	}

	if slices.Contains(config.Sites, schema.RuntimeJS) {
		if _, err := js.Install(ctx); err != nil {
			return written, err
		}
	}

	var found []*plan.Site
	var unreachable error
	for _, name := range config.Sites {
		site := &plan.Site{Site: schema.Site{Name: name}, Record: &state.Record{}}
		if runtime, err := routeTo(config, name).connect(ctx); err == nil { // with no engine, no image is local
			defer runtime.Close()
			site.Observer = runtime
		} else {
			unreachable = fmt.Errorf("local images were not looked at: %w", err)
		}
		found = append(found, site)
	}
	pins, err := plan.Pin(ctx, config, found, options.Upgrade)
	if err != nil {
		return written, errors.Join(err, unreachable)
	}
	if _, err := source.load(schema.Options{}); options.Upgrade && err == nil { // no image was left out for want of a variable
		pins.Prune()
	}
	changed, err := pins.Save()
	if changed {
		written = append(written, filepath.Join(config.Anchors.Dir, images.PinsFile))
	}
	return written, err
}

const firstConfiguration = `project {
  name    = %q
  runtime = %q
}

# Profiles of this machine, of yours, and of this checkout alone, which git ignores.
include "/etc/sandform/profiles.sf.hcl" { optional = true }
include "~/.config/sandform/profiles.sf.hcl" { optional = true }
# include "./local.hcl" { optional = true }
%s
%s
sandbox "main" {
  %s

  limits {
    memory = "256MiB"
  }

  # The first apply writes baselines/sandbox.main.json. Commit it.
  audit {}
}

policy "small" {
  applies_to    = "sandbox"
  condition     = self.limits.memory <= bytes("1GiB")
  error_message = "${self.address} may use at most 1 GiB."
}
`

const aboutPrograms = `# Closed by default: no network, a read-only root, no capabilities, not root.
# With no command it idles, and waits for: sandform exec main -- COMMAND`

const aboutScripts = `# Closed by default: no files, no network, and a meter on every call.
# Apply runs the script, and keeps its heap for: sandform eval main SOURCE`

const firstScript = `let count = 0;

// Try: sandform send main 2
globalThis.receiveMessage = (step) => (count += step);
`

const firstImage = `
image "main" {
  from = %q%s

  copy {
    source = "./app"
    target = "/app"
  }
}
`

const firstGrant = `filesystem {
    read = ["./app"]
  }`

// projectName makes a name of a folder's that no other project has.
func projectName(dir string) string {
	words := strings.FieldsFunc(strings.ToLower(filepath.Base(dir)), func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') })
	stem := cmp.Or(strings.Join(words, "-"), "project")
	return stem[:min(len(stem), 30)] + "-" + strings.ToLower(rand.Text()[:6])
}

func scaffold(dir, runtime, image string) (written []string, err error) {
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	imageBlock, files := fmt.Sprintf(firstImage, image, ""), "image = image.main"
	about, sample := aboutPrograms, [2]string{"app/hello.txt", "The sandbox can read what is in this folder.\n"}
	switch {
	case runtime == schema.RuntimeJS:
		imageBlock, files, about, sample = "", `script = file("main.js")`, aboutScripts, [2]string{"main.js", firstScript}
	case image == "" && runtime == schema.RuntimeProcess:
		imageBlock, files = "", firstGrant
	case image == "":
		imageBlock = fmt.Sprintf(firstImage, schema.FromScratch, ` # holds no programs; try "python:3.13-slim"`)
	}
	for _, file := range [][2]string{
		sample,
		{".gitignore", "/local.hcl\n"},
		{"main.sf.hcl", fmt.Sprintf(firstConfiguration, projectName(dir), runtime, imageBlock, about, files)},
	} {
		path := filepath.Join(dir, schema.Folder, file[0])
		if _, err := os.Lstat(path); err == nil {
			continue
		}
		if err := atomicfile.Write(path, []byte(file[1]), 0o644); err != nil {
			return written, err
		}
		written = append(written, path)
	}
	return written, nil
}

// Doctor says whether this machine can plan and apply, with or without a configuration.
func Doctor(ctx context.Context, source Source) []sandbox.Diagnosis {
	configuration := sandbox.Diagnosis{Subject: "configuration", OK: true}
	known, names := &schema.Config{}, Runtimes()
	switch config, err := Validate(source); {
	case errors.Is(err, schema.ErrNoConfiguration):
		configuration.Finding = "none here; sandform init writes one"
	case err != nil:
		configuration.Finding, configuration.OK = "not valid; sandform validate says why", false
	default:
		configuration.Finding = "in " + config.Anchors.Dir
		if known = config; len(config.Sites) > 0 {
			names = config.Sites
		}
	}
	found := []sandbox.Diagnosis{configuration}
	for _, name := range names {
		runtime, err := routeTo(known, name).connect(ctx)
		if err != nil {
			// With no configuration, no runtime is needed in particular.
			found = append(found, sandbox.Diagnosis{Subject: name, Finding: err.Error(), OK: known.Project.Name == "" && name != defaultRuntime()})
			continue
		}
		found = append(found, runtime.Diagnose(ctx)...)
		runtime.Close()
	}
	return found
}
