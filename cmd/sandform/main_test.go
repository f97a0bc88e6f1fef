//go:build unix

package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/sandform/sandform/internal/enginetest"
	"github.com/sandform/sandform/sandbox/js"
)

var (
	workshop   string // holds the real binary
	private    string // holds the cache and the state that the tests of one user share
	repository string // holds testdata/ and examples/
)

const workshopVariable = "SANDFORM_TEST_WORKSHOP"

func TestMain(m *testing.M) {
	if workshop = os.Getenv(workshopVariable); workshop != "" { // started by TestWithoutRoot
		repository, private = workshop, filepath.Join(workshop, "unprivileged")
		m.Run()
		return
	}
	var err error
	if repository, err = filepath.Abs("../.."); err != nil {
		log.Fatal(err)
	}
	if workshop, err = os.MkdirTemp("", "sandform-test-"); err != nil {
		log.Fatal(err)
	}
	private = workshop
	defer os.RemoveAll(workshop)
	if output, err := exec.Command("go", "build", "-o", filepath.Join(workshop, "bin", "sandform"), ".").CombinedOutput(); err != nil {
		log.Panicf("%v\n%s", err, output)
	}
	m.Run()
}

func goEnv(name string) string {
	value, _ := exec.Command("go", "env", name).Output()
	return strings.TrimSpace(string(value))
}

// environment is what the binary runs with: nothing of the user's but the engine and the compiler.
func environment(home, project string) []string {
	return []string{
		"PATH=" + filepath.Join(workshop, "bin") + string(os.PathListSeparator) + os.Getenv("PATH"),
		"HOME=" + home, "XDG_CACHE_HOME=" + filepath.Join(private, "cache"), "XDG_STATE_HOME=" + filepath.Join(private, "state"),
		"GOROOT=" + goEnv("GOROOT"), "GOCACHE=" + goEnv("GOCACHE"), "GOMODCACHE=" + goEnv("GOMODCACHE"), "GORACE=" + os.Getenv("GORACE"),
		"DOCKER_HOST=" + enginetest.Host(), "DOCKER_TLS_VERIFY=" + os.Getenv("DOCKER_TLS_VERIFY"), "DOCKER_CERT_PATH=" + os.Getenv("DOCKER_CERT_PATH"),
		"PROJECT=" + project, "SF_VAR_project=" + project, "IMAGE=" + enginetest.Image, "SF_VAR_base=" + enginetest.Image,
	}
}

// header is $WORK/project.sf.hcl, unless a script has a file called bare.
const header = `variable "project" {}
variable "base" {}
project {
  name    = var.project
  runtime = %[1]q
}
locals { runtime = %[1]q }
`

// runScripts runs a folder of testdata/ against a runtime, or against none.
func runScripts(t *testing.T, folder string, runtime *driver) {
	commands := scriptCommands(t)
	name := "docker"
	if runtime != nil {
		runtime.require(t)
		runtime.addCommands(commands)
		name = runtime.name
	}
	testscript.Run(t, testscript.Params{
		Dir: filepath.Join(repository, "testdata", folder), Cmds: commands, RequireExplicitExec: true, RequireUniqueNames: true,
		Condition: func(condition string) (bool, error) {
			switch condition {
			case "root":
				return os.Getuid() == 0, nil
			case "again": // without root, and with no Go build cache
				return os.Getenv(workshopVariable) != "", nil
			case "docker", "process", "kubernetes":
				return condition == name, nil
			}
			return false, fmt.Errorf("unknown condition %q", condition)
		},
		Setup: func(env *testscript.Env) error {
			project := enginetest.Project(t)
			env.Vars = append(env.Vars, environment(filepath.Join(env.WorkDir, ".home"), project)...)
			env.Setenv("REPOSITORY", repository)
			if runtime != dockerDriver {
				env.Setenv("ENGINE", enginetest.Host())
				env.Setenv("DOCKER_HOST", "unix://"+filepath.Join(env.WorkDir, "no-engine.sock"))
			}
			if runtime != nil {
				env.Setenv("SF_VAR_base", runtime.image())
				env.Defer(func() { runtime.cleanUp(project) })
			}
			if runtime != nil && runtime.prepare != nil {
				if err := runtime.prepare(env, project); err != nil {
					return err
				}
			}
			if runtime == jsDriver {
				engine, _ := jsEngine()
				env.Setenv(js.EngineVariable, engine)
			}
			if runtime == dockerDriver { // for what moves between runtimes
				env.Defer(func() { processDriver.cleanUp(project) })
			}
			if _, err := os.Stat(filepath.Join(env.WorkDir, "bare")); err == nil {
				return nil
			}
			return os.WriteFile(filepath.Join(env.WorkDir, "project.sf.hcl"), fmt.Appendf(nil, header, name), 0o644)
		},
	})
}

func TestLanguage(t *testing.T) { t.Parallel(); runScripts(t, "language", nil) }
func TestDocker(t *testing.T)   { t.Parallel(); runScripts(t, "docker", dockerDriver) }
func TestProcess(t *testing.T)  { t.Parallel(); runScripts(t, "process", processDriver) }

// TestConformance holds every runtime to the same ten promises.
func TestConformance(t *testing.T) {
	t.Parallel()
	for _, runtime := range drivers {
		t.Run(runtime.name, func(t *testing.T) { t.Parallel(); runScripts(t, "conformance", runtime) })
	}
	t.Run(jsDriver.name, func(t *testing.T) { t.Parallel(); runScripts(t, "conformance/js", jsDriver) })
}

// TestExamples runs each folder of examples/ through its whole life.
func TestExamples(t *testing.T) {
	enginetest.Require(t)
	folders, err := filepath.Glob("../../examples/*")
	if err != nil || len(folders) == 0 {
		t.Fatalf("no examples: %v", err)
	}
	for _, folder := range folders {
		if filepath.Base(folder) == "shipped" { // those are only run; see testdata/process/shipped.txtar
			continue
		}
		t.Run(filepath.Base(folder), func(t *testing.T) {
			s := newSession(t)
			s.env = append(s.env, "API_TOKEN=example")
			if filepath.Base(folder) == "javascript" {
				jsDriver.require(t)
				s.useJavaScript()
			}
			if err := os.CopyFS(s.dir, os.DirFS(folder)); err != nil {
				t.Fatal(err)
			}
			s.succeed("fmt", "-check")
			s.succeed("plan")
			s.succeed("apply", "-auto-approve")
			s.succeed("plan", "-detailed-exitcode")
			s.succeed("drift")
			s.succeed("destroy", "-auto-approve", "-destroy-data")
			if left := slices.Concat(dockerDriver.objects(s.project), processDriver.objects(s.project), jsDriver.objects(s.project)); len(left) > 0 {
				t.Errorf("destroy left %q", left)
			}
		})
	}
}

// session runs the binary on one project, for tests that a script cannot express.
type session struct {
	t            *testing.T
	dir, project string
	env          []string
}

func newSession(t *testing.T) *session {
	s := &session{t: t, dir: t.TempDir(), project: enginetest.Project(t)}
	s.env = environment(t.TempDir(), s.project)
	t.Cleanup(func() {
		for _, runtime := range drivers {
			runtime.cleanUp(s.project)
		}
	})
	return s
}

func (s *session) configure(runtime, config string) {
	if err := os.WriteFile(filepath.Join(s.dir, "main.sf.hcl"), []byte(fmt.Sprintf(header, runtime)+config), 0o644); err != nil {
		s.t.Fatal(err)
	}
}

func (s *session) command(args ...string) *exec.Cmd {
	command := exec.Command(filepath.Join(workshop, "bin", "sandform"), args...)
	command.Dir, command.Env = s.dir, s.env
	return command
}

func (s *session) run(args ...string) (code int, output string) {
	command := s.command(args...)
	text, _ := command.CombinedOutput()
	return command.ProcessState.ExitCode(), string(text)
}

func (s *session) succeed(args ...string) {
	s.t.Helper()
	code, output := s.run(args...)
	if code != 0 {
		s.t.Fatalf("sandform %s exited with %d:\n%s", strings.Join(args, " "), code, output)
	}
}
