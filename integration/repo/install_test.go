package repo

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
	"golang.org/x/mod/zip"
)

const core = "github.com/fusebox/fusebox"

// uses is, by directory, what a new program imports and does with each module.
var uses = map[string][2]string{
	"":                   {"", ""},
	"contrib/otel":       {`m "` + core + `/contrib/otel"`, `r, _ := m.New(m.Options{}); r.Observe(t)`},
	"contrib/prometheus": {`m "` + core + `/contrib/prometheus"`, `m.New(m.Options{}).Observe(t)`},
	"contrib/redis":      {`m "` + core + `/contrib/redis"`, `m.Join(nil, t, nil, m.Options{})`},
}

const program = `package main

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"` + core + `"
	%s
)

func main() {
	t := fusebox.MustNew(fusebox.Config{})
	%s
	t.ForceOpen("127.0.0.1", time.Hour)
	_, err := (&http.Client{Transport: t}).Get("http://127.0.0.1:1/")
	fmt.Print(errors.Is(err, fusebox.ErrCircuitOpen))
}
`

func run(t *testing.T, dir string, env []string, command ...string) string {
	t.Helper()
	var problems bytes.Buffer
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), env...), &problems
	out, err := cmd.Output()
	require.NoError(t, err, "%v: %s", command, &problems)
	return strings.TrimSpace(string(out))
}

func goMod(t *testing.T, dir string) *modfile.File {
	data, err := os.ReadFile(filepath.Join(root, dir, "go.mod"))
	require.NoError(t, err)
	file, err := modfile.Parse("go.mod", data, nil)
	require.NoError(t, err)
	return file
}

func requiredCore(t *testing.T, dir string) (version string) {
	for _, r := range goMod(t, dir).Require {
		if r.Mod.Path == core {
			version = r.Mod.Version
		}
	}
	return version
}

// install makes a new program for each module, with a module cache of its own.
// Other modules come from this machine's cache, so nothing is downloaded.
func install(t *testing.T, version, proxy string, env ...string) {
	cached := "file://" + filepath.Join(run(t, root, nil, "go", "env", "GOMODCACHE"), "cache", "download")
	env = append(env, "GOPROXY="+proxy+cached, "GOSUMDB=off", "GOFLAGS=-modcacherw -mod=mod -trimpath", "GOMODCACHE="+t.TempDir(), "GOWORK=off")
	for dir, use := range uses {
		run(t, filepath.Join(root, dir), nil, "go", "list", "-deps", "./...")
		app := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(app, "main.go"), fmt.Appendf(nil, program, use[0], use[1]), 0o600))
		run(t, app, env, "go", "mod", "init", "app")
		run(t, app, env, "go", "get", strings.TrimSuffix(core+"/"+dir, "/")+"@"+version)
		assert.Equal(t, "true", run(t, app, env, "go", "run", "."), dir)
	}
}

// clone returns the committed state of the repository.
func clone(t *testing.T) string {
	if _, err := os.Stat(root + "/.git"); err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	dir := t.TempDir()
	run(t, root, nil, "git", "clone", "--quiet", ".", dir)
	run(t, dir, nil, "git", "checkout", "--quiet", "-B", "main")
	return dir
}

func TestInstallFromGit(t *testing.T) {
	install(t, "main", "", "GOPRIVATE="+core, "GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://"+clone(t)+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+core)
}

func TestInstallFromAProxy(t *testing.T) {
	const next = "v0.999.0"
	repo, proxy := clone(t), t.TempDir()
	publish := func(dir, version, revision string) {
		m := module.Version{Path: strings.TrimSuffix(core+"/"+dir, "/"), Version: version}
		var archive bytes.Buffer
		require.NoError(t, zip.CreateFromVCS(&archive, m, repo, revision, dir))
		at := filepath.Join(proxy, m.Path, "@v")
		require.NoError(t, os.MkdirAll(at, fs.ModePerm))
		for ext, data := range map[string][]byte{
			".zip": archive.Bytes(), ".info": fmt.Appendf(nil, `{"Version":%q}`, version),
			".mod": []byte(run(t, repo, nil, "git", "show", revision+":"+filepath.Join(dir, "go.mod")) + "\n"),
		} {
			require.NoError(t, os.WriteFile(filepath.Join(at, version+ext), data, 0o600))
		}
	}
	for dir := range uses {
		if dir == "" {
			continue
		}
		version := requiredCore(t, dir)
		revision, err := module.PseudoVersionRev(version)
		if err != nil {
			revision = version // a tag
		}
		publish("", version, revision)
		publish(dir, next, "HEAD")
	}
	publish("", next, "HEAD")
	install(t, next, "file://"+proxy+",")
}

func TestTheCoreStaysLean(t *testing.T) {
	assert.Equal(t, "1.27", goMod(t, "").Go.Version)
	modules := run(t, root, nil, "go", "list", "-deps", "-f", "{{with .Module}}{{if not .Main}}{{.Path}}{{end}}{{end}}", ".", "./breaker", "./backoff", "./statuspage")
	assert.Equal(t, "github.com/hashicorp/go-cleanhttp", modules)
	for _, r := range goMod(t, "").Require {
		assert.True(t, r.Indirect || strings.Contains(modules+" github.com/jarcoal/httpmock github.com/stretchr/testify go.uber.org/goleak", r.Mod.Path), r.Mod.Path)
	}
}
