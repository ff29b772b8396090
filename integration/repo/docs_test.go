package repo

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const root = "../.."

// readFiles returns the files of the repository that end in ext, by path.
func readFiles(t *testing.T, ext string) map[string]string {
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err == nil && filepath.Ext(path) == ext {
			var data []byte
			data, err = os.ReadFile(path)
			files[path] = string(data)
		}
		return err
	}))
	require.NotEmpty(t, files)
	return files
}

func collapseSpaces(text string) string { return strings.Join(strings.Fields(text), " ") }

func TestEverySnippetIsInCodeThatCompiles(t *testing.T) {
	var code strings.Builder
	for _, source := range readFiles(t, ".go") {
		code.WriteString(collapseSpaces(source))
	}
	for path, text := range readFiles(t, ".md") {
		for _, block := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(text, -1) {
			assert.True(t, strings.Contains(code.String(), collapseSpaces(block[1])), "%s:\n%s", path, block[1])
		}
	}
}

func TestEveryLinkLeadsToAFileAndAHeading(t *testing.T) {
	pages := readFiles(t, ".md")
	for path, text := range pages {
		for _, link := range regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`).FindAllStringSubmatch(text, -1) {
			target := path
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(path), link[1])
			}
			_, err := os.Stat(target)
			if assert.NoError(t, err, path) && link[2] != "" {
				assert.Contains(t, listAnchors(pages[target]), link[2], "%s: %s", path, link[0])
			}
		}
	}
}

func listAnchors(page string) (anchors []string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(page, -1) {
		anchor := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
		anchors = append(anchors, strings.ReplaceAll(anchor, " ", "-"))
	}
	return anchors
}
