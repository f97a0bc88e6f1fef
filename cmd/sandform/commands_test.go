//go:build unix

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/text/encoding/unicode"

	"github.com/sandform/sandform/internal/enginetest"
	"github.com/sandform/sandform/internal/mockhost"
)

type scriptCommand = func(ts *testscript.TestScript, negated bool, args []string)

// scriptCommands are what scripts can use besides testscript's own.
func scriptCommands(t *testing.T) map[string]scriptCommand {
	plain := map[string]func(*testscript.TestScript, []string){
		// exits CODE COMMAND... runs a command that must exit with that code.
		"exits": func(ts *testscript.TestScript, args []string) {
			if code := exitCodeOf(ts, args[1:]); strconv.Itoa(code) != args[0] {
				ts.Fatalf("it exited with %d", code)
			}
		},
		// eventually CODE COMMAND... repeats a command until it exits with that code.
		"eventually": func(ts *testscript.TestScript, args []string) {
			for deadline := time.Now().Add(45 * time.Second); strconv.Itoa(exitCodeOf(ts, args[1:])) != args[0]; time.Sleep(100 * time.Millisecond) {
				if time.Now().After(deadline) {
					ts.Fatalf("it never exited with %s", args[0])
				}
			}
		},
		// capture NAME sets a variable to the last stdout.
		"capture": func(ts *testscript.TestScript, args []string) {
			ts.Setenv(args[0], strings.TrimSpace(ts.ReadFile("stdout")))
		},
		// edit FILE OLD NEW replaces text that must be there.
		"edit": func(ts *testscript.TestScript, args []string) { edit(ts, args[0], args[1], args[2]) },
		// json PATH prints part of the file out.json. A step KEY=VALUE picks from a list.
		"json": func(ts *testscript.TestScript, args []string) { fmt.Fprintln(ts.Stdout(), pick(ts, args)) },
		// utf16 FILE saves a file again as Windows' tools do.
		"utf16": func(ts *testscript.TestScript, args []string) {
			text, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(ts.ReadFile(args[0]), "\n", "\r\n"))
			ts.Check(errors.Join(err, os.WriteFile(ts.MkAbs(args[0]), []byte(text), 0o644)))
		},
		// freeport NAME sets a variable to a port that nothing listens on, and takenport to one that something does.
		"freeport":  func(ts *testscript.TestScript, args []string) { listen(ts, args[0]).Close() },
		"takenport": func(ts *testscript.TestScript, args []string) { holdOpen(ts, listen(ts, args[0])) },
		// get PORT prints what an HTTP server on loopback answers.
		"get": get,
		// registry NAME sets a variable to the address of an empty image registry.
		"registry": func(ts *testscript.TestScript, args []string) {
			server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
			ts.Defer(server.Close)
			ts.Setenv(args[0], server.Listener.Addr().String())
		},
		// world starts package mockhost's servers, and puts their ports in variables. It writes ca.pem, and notes requests in heard.
		"world": func(ts *testscript.TestScript, _ []string) {
			heard, err := os.OpenFile(ts.MkAbs("heard"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
			ts.Check(err)
			world := mockhost.Start(heard, ts.MkAbs("."))
			ts.Defer(func() { world.Close(); heard.Close() })
			ports := map[string]string{}
			for name, port := range world.Ports {
				ports[strings.ToLower(name)] = strconv.Itoa(port)
				ts.Setenv(name, strconv.Itoa(port))
			}
			text, _ := json.Marshal(map[string]map[string]map[string]string{"locals": {"port": ports}})
			ts.Check(errors.Join(os.WriteFile(ts.MkAbs("ports.sf.json"), text, 0o644), os.WriteFile(ts.MkAbs("ca.pem"), world.Authority, 0o644)))
		},
		// socket PATH listens on a Unix socket.
		"socket": func(ts *testscript.TestScript, args []string) {
			listener, err := net.Listen("unix", args[0])
			ts.Check(err)
			holdOpen(ts, listener)
		},
		// crash kills the project's supervisors, as a reboot would.
		"crash": func(ts *testscript.TestScript, _ []string) { killSupervisors(ts.Getenv("PROJECT")) },
		// remote NAME sets a variable to a tcp:// address of the engine.
		"remote": func(ts *testscript.TestScript, args []string) { ts.Setenv(args[0], enginetest.Remote(t)) },
	}
	maps.Copy(plain, readerCommands)
	commands := map[string]scriptCommand{}
	for name, do := range plain {
		commands[name] = func(ts *testscript.TestScript, negated bool, args []string) {
			if negated {
				ts.Fatalf("%s cannot be negated", name)
			}
			do(ts, args)
		}
	}
	return commands
}

func exitCodeOf(ts *testscript.TestScript, args []string) int {
	err := ts.Exec(args[0], args[1:]...)
	if exit, ended := errors.AsType[*exec.ExitError](err); ended {
		return exit.ExitCode()
	}
	ts.Check(err)
	return 0
}

func edit(ts *testscript.TestScript, file, old, replacement string) {
	text := ts.ReadFile(file)
	if !strings.Contains(text, old) {
		ts.Fatalf("%s does not hold %q", file, old)
	}
	ts.Check(os.WriteFile(ts.MkAbs(file), []byte(strings.ReplaceAll(text, old, strings.ReplaceAll(replacement, `\n`, "\n"))), 0o644))
}

func pick(ts *testscript.TestScript, steps []string) string {
	value := json.RawMessage(ts.ReadFile("out.json"))
	for _, step := range steps {
		var object map[string]json.RawMessage
		key, want, selects := strings.Cut(step, "=")
		if !selects {
			ts.Check(json.Unmarshal(value, &object))
			value = object[key]
			continue
		}
		var list []json.RawMessage
		ts.Check(json.Unmarshal(value, &list))
		value = nil
		for _, item := range list {
			if ts.Check(json.Unmarshal(item, &object)); strings.Contains(string(object[key]), strconv.Quote(want)) && value == nil {
				value = item
			}
		}
	}
	compact, err := json.Marshal(value)
	ts.Check(err)
	return string(compact)
}

func listen(ts *testscript.TestScript, variable string) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	ts.Check(err)
	ts.Setenv(variable, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	return listener
}

func holdOpen(ts *testscript.TestScript, listener net.Listener) {
	ts.Defer(func() { listener.Close() })
}

func get(ts *testscript.TestScript, args []string) {
	client := http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	for attempt := 0; ; attempt++ {
		response, err := client.Get("http://127.0.0.1:" + args[0])
		if err == nil {
			_, err = io.Copy(ts.Stdout(), response.Body)
			response.Body.Close()
		}
		if err == nil || attempt == 50 {
			ts.Check(err)
			return
		}
		time.Sleep(100 * time.Millisecond)
	}
}
