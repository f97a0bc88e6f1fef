package images

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/distribution/reference"
)

const (
	// BuiltPrefix starts the tag of every image that a project builds.
	BuiltPrefix   = "sandform.local/"
	tagHashLength = 24
	// stageSuffix marks a Dockerfile's result until it is finished, so that Collect finds what a killed build left.
	stageSuffix = "-stage"
)

func tagPrefix(project string) string { return BuiltPrefix + repoComponent(project) + "/" }

func builtTag(project, name, digest string) string {
	return tagPrefix(project) + repoComponent(name) + ":" + tagHash(digest)
}

func tagHash(digest string) string {
	hash := strings.TrimPrefix(digest, "sha256:")
	return hash[:min(len(hash), tagHashLength)]
}

// repoComponent keeps text that a repository's name can hold. The rest gets a hash
// after "__", which kept text never has, so no two texts give one result.
func repoComponent(text string) string {
	const longest = 80
	if _, err := reference.WithName(BuiltPrefix + text); err == nil && len(text) <= longest &&
		!strings.Contains(text, "__") && !strings.Contains(text, "/") {
		return text
	}
	words := strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') })
	plain := strings.Join(words, "-")
	if plain = strings.TrimRight(plain[:min(len(plain), longest)], "-"); plain == "" {
		plain = "image"
	}
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%s__%x", plain, sum[:6])
}

// Collect untags the images that the project built, but for the Refs in keep.
// An image in use stays, and so does somebody else's that was given one of the project's tags.
func Collect(ctx context.Context, store Writer, project string, keep []string) error {
	tags, err := store.ImageTags(ctx, tagPrefix(project))
	if err != nil {
		return err
	}
	var failures []error
	for _, tag := range tags {
		if slices.Contains(keep, tag) {
			continue
		}
		stored, found, err := store.LookupImage(ctx, tag)
		// One with no image is what a kill left of its adding or its removal.
		if err == nil && (!found || strings.HasSuffix(strings.TrimSuffix(tag, stageSuffix), ":"+tagHash(stored.Config.Labels[InputsLabel]))) {
			err = store.UntagImage(ctx, tag)
		}
		failures = append(failures, err)
	}
	return errors.Join(failures...)
}
