package images

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/distribution/reference"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/gohcl"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

const (
	pinsVersion = 1
	deepestPins = 200
)

type pinBlocks struct {
	Images []struct {
		Ref    string    `hcl:"ref,label"`
		Digest string    `hcl:"digest"`
		At     hcl.Range `hcl:",def_range"`
	} `hcl:"image,block"`
	Manifests []struct {
		Ref      string    `hcl:"ref,label"`
		Platform string    `hcl:"platform,label"`
		Digest   string    `hcl:"digest"`
		At       hcl.Range `hcl:",def_range"`
	} `hcl:"manifest,block"`
}

func formatPins(digests map[pinKey]string, order []pinKey) []byte {
	text := fmt.Appendf(nil, "# Written by Sandform. Commit it; sandform init -upgrade moves the pins.\nversion = %d\n", pinsVersion)
	for _, key := range order {
		header := fmt.Sprintf("image %q", key.ref)
		if key.platform != "" {
			header = fmt.Sprintf("manifest %q %q", key.ref, key.platform)
		}
		text = fmt.Appendf(text, "\n%s {\n  digest = %q\n}\n", header, digests[key])
	}
	return text
}

func parsePins(text []byte, path string) (map[pinKey]string, error) {
	digests := map[pinKey]string{}
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, damagedPins(hcl.Range{Filename: path, Start: hcl.InitialPos}, "it is empty")
	}
	blocks, err := decodePins(text, path)
	if err != nil {
		return nil, err
	}
	var problems []error
	add := func(at hcl.Range, ref, platform, digest string) {
		named, err := parseReference(ref)
		if err != nil {
			problems = append(problems, damagedPins(at, err.Error()))
			return
		}
		key := pinKey{reference.FamiliarString(named), platform}
		if _, err := v1.NewHash(digest); err != nil {
			problems = append(problems, damagedPins(at, fmt.Sprintf("%q is not a digest", digest)))
		} else if _, err := canonicalPlatform(platform); err != nil {
			problems = append(problems, damagedPins(at, err.Error()))
		} else if earlier := digests[key]; earlier != "" && earlier != digest {
			problems = append(problems, damagedPins(at, key.ref+" is pinned twice"))
		}
		digests[key] = digest
	}
	for _, block := range blocks.Images {
		add(block.At, block.Ref, "", block.Digest)
	}
	for _, block := range blocks.Manifests {
		add(block.At, block.Ref, block.Platform, block.Digest)
	}
	return digests, errors.Join(problems...)
}

func decodePins(text []byte, path string) (blocks pinBlocks, err error) {
	if err := checkNesting(text, path); err != nil {
		return blocks, err
	}
	// The version comes first: a newer file may hold blocks that are unknown here.
	var head struct {
		Version int       `hcl:"version"`
		At      hcl.Range `hcl:"version,attr_range"`
		Rest    hcl.Body  `hcl:",remain"`
	}
	file, diags := hclsyntax.ParseConfig(text, path, hcl.InitialPos)
	if !diags.HasErrors() {
		diags = gohcl.DecodeBody(file.Body, nil, &head)
	}
	switch {
	case diags.HasErrors():
	case head.Version > pinsVersion:
		return blocks, fmt.Errorf("%s:%d: a newer Sandform wrote this file; upgrade Sandform", path, head.At.Start.Line)
	case head.Version < pinsVersion:
		return blocks, damagedPins(head.At, fmt.Sprintf("there is no version %d", head.Version))
	default:
		diags = gohcl.DecodeBody(head.Rest, nil, &blocks)
	}
	if !diags.HasErrors() {
		return blocks, nil
	}
	// What follows the first error in a generated file, such as a merge conflict, is its echo.
	at := hcl.Range{Filename: path, Start: hcl.InitialPos}
	if diags[0].Subject != nil {
		at = *diags[0].Subject
	}
	return blocks, damagedPins(at, diags[0].Summary)
}

// checkNesting keeps the recursive parser from a file that would exhaust its stack.
func checkNesting(text []byte, path string) error {
	tokens, _ := hclsyntax.LexConfig(text, path, hcl.InitialPos)
	depth, operators := 0, 0
	for _, token := range tokens {
		switch token.Type {
		case hclsyntax.TokenOBrace:
			depth++
		case hclsyntax.TokenCBrace:
			depth = max(depth-1, 0)
		case hclsyntax.TokenOBrack, hclsyntax.TokenOParen, hclsyntax.TokenTemplateInterp, hclsyntax.TokenTemplateControl,
			hclsyntax.TokenMinus, hclsyntax.TokenBang, hclsyntax.TokenQuestion:
			operators++
		default:
		}
		if depth+operators > deepestPins {
			return damagedPins(token.Range, "it is nested too deeply")
		}
	}
	return nil
}

func damagedPins(at hcl.Range, problem string) error {
	return fmt.Errorf("%s:%d: %s; mend the file, or delete it and run sandform init", at.Filename, at.Start.Line, problem)
}
