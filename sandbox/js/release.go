package js

import (
	"crypto/sha256"
	"encoding/hex"
)

// release is one build of the engine, with the SHA-256 of each thing that is made from it.
type release struct {
	version string // of the npm package
	engine  string
	// module is the engine once it is instrumented. When it changes, so may what a script costs.
	module string
	// image is the fresh heap. Snapshots hold their difference from it, so it must never change.
	image string
}

// releases holds every engine that a snapshot may name. New sandboxes get the first.
var releases = [...]release{{
	version: "3.11.1",
	engine:  "620dec23ff7e306113f6c5512f7db94aa1539700a4c5e6e8fe6c2290457d33e8",
	module:  "fb52bf5f136f456a5109e252750946a1ef8bda2e57de0639d567e2bf325170c3",
	image:   "b1112dc6a6bb726aa23de3b8a9363c9d7475a819930ac93815909ce6f42d5cac",
}}

func findRelease(engineDigest string) *release {
	for i := range releases {
		if releases[i].engine == engineDigest {
			return &releases[i]
		}
	}
	return nil
}

func (r *release) String() string { return npmPackage + "@" + r.version }

func digest(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:])
}
