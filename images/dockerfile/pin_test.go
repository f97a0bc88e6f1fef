package dockerfile_test

import (
	"errors"
	"strings"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/sandform/sandform/internal/seeded"

	"github.com/sandform/sandform/images/dockerfile"
)

// pin puts each image, with its platform, in angle brackets.
func pin(text string, options dockerfile.Options) (string, error) {
	options.Resolve = func(image dockerfile.Image) (string, error) {
		if image.Ref == "missing" {
			return "", errors.New("no such image")
		}
		return "<" + strings.TrimSuffix(image.Ref+"|"+image.Platform, "|") + ">", nil
	}
	if options.NativePlatform == nil {
		options.NativePlatform = func() (string, error) { return "", errors.New("asked for the platform") }
	}
	pinned, err := dockerfile.Pin("Dockerfile", []byte(text), options)
	return string(pinned), err
}

func TestPin(t *testing.T) {
	native := func() (string, error) { return "linux/arm/v7", nil }
	for name, test := range map[string]struct {
		text, want string
		options    dockerfile.Options
	}{
		"stages": {
			text: "from a as One\nFROM missing\nFROM scratch\nFROM one\nCOPY --from=ONE / /\nCOPY --from=2 / /\nCOPY --from=b / /",
			want: "FROM <a> as One\nFROM missing\nFROM scratch\nFROM one\nCOPY --from=ONE / /\nCOPY --from=2 / /\nCOPY --from=<b> / /",
		},
		"a stage named as its image": {
			text: "FROM a AS a\nFROM a", want: "FROM <a> AS a\nFROM a",
		},
		"target": {
			text: "FROM a AS x\nFROM missing", want: "FROM <a> AS x\nFROM missing", options: dockerfile.Options{Target: "X"},
		},
		"arguments": {
			text:    "ARG A=no B=\"b\" E=\nARG C=${A}-$B${E:-/c}${E-no}${U:+no}${B:+:1}\nFROM $C",
			want:    "ARG A=no B=\"b\" E=\nARG C=${A}-$B${E:-/c}${E-no}${U:+no}${B:+:1}\nFROM <a-b/c:1>",
			options: dockerfile.Options{Args: map[string]string{"A": "a", "U": "undeclared"}},
		},
		"continuations keep the line count": {
			text: "FROM \\ \n# note\n\n  a\\\nb\nRUN echo \\\nFROM missing", want: "\n\n\n\nFROM <ab>\nRUN echo \\\nFROM missing",
		},
		"directives": {
			text: "# syntax = front:1\n#escape=`\nFROM `\na\nRUN dir c:\\",
			want: "# syntax=<front:1>\n#escape=`\n\nFROM <a>\nRUN dir c:\\",
		},
		"a late directive is a comment": {
			text: "# note\n# syntax=missing\nFROM a", want: "# note\n# syntax=missing\nFROM <a>",
		},
		"here-documents": {
			text: "FROM a\nRUN --mount=from=b \\\n cat <<-'A' 3<<B\nFROM missing\n\tA\nADD http://x.test /\nB\nCOPY --from=c / /",
			want: "FROM <a>\n\nRUN --mount=from=<b> cat <<-'A' 3<<B\nFROM missing\n\tA\nADD http://x.test /\nB\nCOPY --from=<c> / /",
		},
		"quoted mounts": {
			text: "FROM a\nRUN --mount=\"target=/a b,from=b\" true", want: "FROM <a>\nRUN --mount=\"target=/a b,from=<b>\" true",
		},
		"the usual platforms cost nothing": {
			text:    "FROM --platform=$BUILDPLATFORM a\nFROM --platform=${TARGETPLATFORM} b\nCOPY --from=0 / /",
			want:    "FROM --platform=$BUILDPLATFORM <a>\nFROM --platform=${TARGETPLATFORM} <b|linux/arm64>\nCOPY --from=0 / /",
			options: dockerfile.Options{Platform: "linux/arm64"},
		},
		"a name with the platform": {
			text: "FROM a:$TARGETARCH$TARGETVARIANT", want: "FROM <a:armv7>", options: dockerfile.Options{NativePlatform: native},
		},
		"local ADD": {
			text: "ARG V=1\nFROM a\nARG V\nADD app-$V.tgz $DIR", want: "ARG V=1\nFROM <a>\nARG V\nADD app-$V.tgz $DIR",
		},
		"ADD with a network": {
			text: "FROM a\nADD http://x.test /", want: "FROM <a>\nADD http://x.test /", options: dockerfile.Options{Network: true},
		},
	} {
		if got, err := pin(test.text, test.options); err != nil || got != test.want {
			t.Errorf("%s: got %q, %v\nwant %q", name, got, err, test.want)
		}
	}
}

func TestRefusals(t *testing.T) {
	for text, want := range map[string]string{
		"":                      ":1: there is no FROM",
		"RUN true":              ":1: only ARG",
		"FROM a b":              ":1: write FROM IMAGE",
		"\nFROM $A":             ":2: $A is empty",
		"FROM ${A":              ":1: a ${ has no }",
		"ARG A=a\nFROM ${A%.*}": ":2: ${A%.*} cannot be worked out",
		"\nFROM missing AS x\nFROM a\nCOPY --from=x / /":              ":2: no such image",
		"FROM a\nCOPY --from=7 / /":                                   ":2: there is no stage 7",
		"FROM a\nadd --chown=1 a https://x.test/a /":                  ":2: ADD https://x.test/a needs the network",
		"FROM a\nADD [\"git@x.test:a.git\", \"/\"]":                   ":2: ADD git@x.test:a.git needs the network",
		"FROM a AS x\nENV U http://x.test\nFROM x\nADD $U/a /":        ":4: ADD $U/a needs the network",
		"FROM a\nADD $FROM_THE_BASE /":                                ":2: ADD $FROM_THE_BASE might use the network",
		"FROM a\nONBUILD ADD http://x.test /":                         ":2: ADD http://x.test needs the network",
		"FROM a\nRUN --network=host true":                             ":2: RUN asks for the host's network",
		"FROM a\nRUN echo $((1 <<2))\nADD http://x.test /":            ":3: ADD http://x.test needs the network",
		"ARG A=aa\n" + strings.Repeat("ARG A=$A$A\n", 40) + "FROM $A": ":42: a variable's value is too long",
	} {
		if _, err := pin(text, dockerfile.Options{}); err == nil || !strings.HasPrefix(err.Error(), "Dockerfile"+want) {
			t.Errorf("%q: got the error %v, want %s", text, err, want)
		}
	}
}

func TestAnyTextKeepsItsLineCount(t *testing.T) {
	pieces := rapid.SliceOf(rapid.SampledFrom([]string{
		"\nFROM a", "\nCOPY --from=", "\nRUN --mount=from=", "\nARG A=", "\nADD ", " AS ", "\\\n", "\n#", "\n", " ",
		"a", "0", "$A", "${A:-", "}", `"`, "'", "<<A", "\nA",
	}))
	rapid.Check(t, func(r *rapid.T) {
		text := "FROM a\n" + strings.Join(pieces.Draw(r, "pieces"), "")
		if pinned, err := pin(text, dockerfile.Options{}); err == nil && strings.Count(pinned, "\n") != strings.Count(text, "\n") {
			r.Fatalf("%q became %q", text, pinned)
		}
	})
}
