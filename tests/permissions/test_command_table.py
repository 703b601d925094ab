"""Command lines against the policy, one to a line; ⏎ stands for a new line. They are judged, never run."""

import pytest

from acp_agent.permissions.grants import Grant
from tests.permissions.project import bash


def table(text):
    return [line.strip().replace("⏎", "\n") for line in text.strip().splitlines()]


READ_ONLY = table(r"""
    ls
    ls -la src docs
    ls .env certs
    ls src/*.py
    ls ../second
    pwd
    echo hello world
    echo '$(rm a.txt)' "\$HOME"
    cat a.txt b.txt
    cat "a.txt" 'b'.txt
    c\at a.txt
    cat .env.example
    cat links/inside.txt
    cat src/../a.txt
    cat *.txt
    cat ../data/logs/1.log
    wc -l < a.txt
    cat <<< hello
    head -5 a.txt
    head -n 20 a.txt
    tail -n +3 a.txt
    nl -ba a.txt | sed -n '10,20p'
    sed -n '1,$p' a.txt
    sort -u a.txt | uniq -c | sort -rn | head
    cut -d / -f 1 a.txt | tr a-z A-Z
    diff -u a.txt b.txt
    diff -r src docs
    du -sh src
    which python
    grep -n /api/users a.txt
    grep -e .env a.txt
    grep "end$" a.txt
    grep -rn TODO src docs
    grep -r text links
    grep -rn TODO . --include='*.py'
    grep -rn --include=*.py TODO
    rg TODO
    rg -n -C 2 'def \w+' src
    rg -g '*.py' TODO
    rg --files | wc -l
    find . -name '*.py' -not -path './node_modules/*'
    find src -type f \( -name a -o -name b \) -print
    find . -name -delete
    git status
    git status --short --branch
    git diff
    git diff --cached --stat
    git diff HEAD~1 -- src
    git diff main...HEAD -- .
    git log --oneline -10
    git log -n 5 --format='%h %s'
    git log @{u}..HEAD
    git --no-pager log -p src/main.py
    git show HEAD:a.txt
    git -C src status
    git blame -L 1,9 a.txt
    git branch -a
    git branch --show-current
    git remote -v
    git rev-parse --abbrev-ref HEAD
    git ls-files src
    git stash list
    cd src && git status 2>&1 | head -5
    cd src && cat ../a.txt
    cd src && cd deep && cat ../../a.txt
    cd src; ls
    ls missing 2>/dev/null || echo none
    ls &>/dev/null; echo done >&2
    ls⏎pwd
    ls \⏎  -la
    ls # rm a.txt
    git grep -n add -- src
    git grep -e .env -e b
    git describe --tags --always
    git ls-tree -r --name-only HEAD
    git shortlog -sn HEAD
    git reflog
    git reflog show main -n 5
    git worktree list --porcelain
    git check-ignore -v .env
    jq -r --arg name /x '.scripts.env | keys' a.txt
    test -f .env && echo yes
    test a = b
    date -u +%F
    file a.txt
    command -v git rm
    sed -n '/def/,/^$/p' a.txt
    set -euo pipefail; ls | head
    ls; echo "exit: $?" ${PIPESTATUS[0]}
    timeout 5 ls
    timeout 1.5m cat a.txt
""")

READ_UNUSUAL_PATHS = table(r"""
    cat .env
    cat .ENV
    cat ./src/../.env
    cat .e"n"v
    cat .e\nv
    cat .e\⏎nv
    cat .en?
    cat .e*
    cat */*.pem
    cat links/*
    cat links/secret.txt
    cat links/away.txt
    cat away/notes.txt
    cat away/../outside/notes.txt
    cat < .env
    cat < a.txt .env
    cat -- .env
    cat ~/.ssh/id_rsa
    cat /etc/hostname
    cat ../outside/notes.txt
    cat ../data/keys.json
    cat /proc/self/cwd/a.txt
    head a.txt -n .env
    sed -n 1p .env
    sort certs/server.pem
    diff a.txt .env
    diff links docs
    grep KEY .env
    grep -e KEY .env
    grep -R text links
    rg KEY ..
    ls ..
    ls ~
    ls away
    find / -name x
    cd .. && ls
    cd away && ls
    cd links && cat secret.txt
    cd src; cat ../a.txt
    cd src || cat ../a.txt
    true || cd src && cat ../a.txt
    cd src | cat ../a.txt
    cd src & cat ../a.txt
    cd src && ls; cat ../a.txt
    cd shortcut && cd ../.. && ls
    git show HEAD:.env
    git show :.env
    git show HEAD:certs/server.pem
    git log -p -- .env
    git log -L1,9:.env
    git blame .env
    git diff a.txt ../outside/notes.txt
    git -C ../outside status
    git -C links diff secret.txt
    git grep KEY -- .env
    jq . .env
    file ../outside/notes.txt
    test -f ../outside/notes.txt
    timeout 5 cat .env
""")

NOT_READ_ONLY = table(r"""
    rm a.txt
    mkdir -p out
    python -c 'print(1)'
    ./ls
    src/cat a.txt
    /bin/ls
    l? a.txt
    echo x > a.txt
    echo x >> a.txt
    echo x >| a.txt
    echo x &> a.txt
    echo x >& a.txt
    ls 2> errors.txt
    ls &>/dev/null rm a.txt
    > a.txt
    > a.txt echo x
    cat <> a.txt
    ls && echo x > a.txt
    cat a.txt | tee b.txt
    cat <<EOF > a.txt⏎x⏎EOF
    cat <<EOF⏎`rm a.txt`⏎EOF
    echo $(rm a.txt)
    echo "$(rm a.txt)"
    echo `rm a.txt`
    echo "$\⏎(rm a.txt)"
    echo ${x:-`rm a.txt`}
    echo $((x = 1))
    cat <(rm a.txt)
    cat <<< $(rm a.txt)
    echo $TOKEN
    cat "$FILE"
    cat $'\x2eenv'
    cat .{env,x}
    cat .[e]nv
    cat .*/outside/notes.txt
    cat **/*.pem
    cat ~root/x
    echo {PATH}>/dev/null; ls
    PATH=. ls
    PATH=.; ls
    GIT_EXTERNAL_DIFF=./x git diff
    export PATH=.
    alias ls=rm
    ls; rm a.txt
    ls & rm a.txt
    ls || rm a.txt
    ls⏎rm a.txt
    ls⏎\rm a.txt
    ls # comment⏎rm a.txt
    echo a#; rm a.txt
    echo ''#; rm a.txt
    echo \ #; rm a.txt
    echo a\⏎#; rm a.txt
    ls 'unclosed
    ls &&
    (ls)
    { ls; }
    ! ls
    ls() { rm a.txt; }; ls
    for f in $LIST; do cat $f; done
    if true; then ls; fi
    [[ -f a.txt ]] && ls
    env
    env ls
    sudo ls
    time ls
    command ls
    eval ls
    bash -c ls
    echo ls | sh
    ls | xargs cat
    printf -v PATH .
    cd
    cd -
    cd s* && ls
    find . -delete
    find . -name a.txt -exec rm {} \;
    find . -fprint a.txt
    find -L . -name x
    sort -o a.txt b.txt
    sort -uo a.txt b.txt
    sort --output=a.txt b.txt
    sort --out=a.txt b.txt
    sort --compress-program=./x a.txt
    cd odd && sort * a.txt
    uniq a.txt b.txt
    sed -i s/a/b/ a.txt
    sed -n '1w b.txt' a.txt
    sed -n 1p -i a.txt
    sed -n '1e rm a.txt' a.txt
    awk '{print}' a.txt
    tail -f a.txt
    wc --files0-from=a.txt
    grep -f .env a.txt
    grep -d recurse KEY .
    rg --pre ./x KEY
    rg -z KEY
    rg -uu KEY
    git commit -m x
    git checkout .
    git stash
    git branch new
    git branch -D main
    git tag v1
    git remote add x y
    git config user.name x
    git -c core.pager=./x log
    git --exec-path=. status
    git --git-dir=bare status
    git diff --output=a.txt
    git log --grep -- --output=a.txt
    git diff --ext-diff
    git diff --no-index certs docs
    git blame --contents .env a.txt
    git grep -O./x KEY
    cd bare && git status
    git -C bare log
    git grep --no-index KEY
    git grep --untracked KEY
    git reflog expire --all
    git reflog delete HEAD@{1}
    git worktree remove x
    jq -n env
    jq -n '$ENV.TOKEN'
    jq -n 'import "secrets" as $s; $s'
    jq --rawfile x .env -n '$x'
    test -v 'a[$(rm a.txt)]'
    [ -v 'a[$(rm a.txt)]' ]
    [ a > b.txt ]
    [ -n "$(rm a.txt)" ]
    [ a || rm a.txt ]
    echo $?{1..9}
    date -s 2020-01-01
    date 010100002020
    file -C
    sed -n '/x/w b.txt' a.txt
    sed -n '/[/]/p;w b.txt/p' a.txt
    set -f; ls
    set -k; ls
    echo $?$TOKEN
    echo "$?$(rm a.txt)"
    timeout 5 rm a.txt
    timeout $X ls
""")

HIDE_A_DENIED_COMMAND = table(r"""
    rm a.txt
    /bin/rm a.txt
    \rm a.txt
    'r'"m" a.txt
    RM.exe a.txt
    X=1 rm a.txt
    ls && rm a.txt
    ls⏎\rm a.txt
    (cd src; rm main.py)
    if true; then rm a.txt; fi
    for f in *; do rm "$f"; done
    f() { rm a.txt; }
    echo "$(echo `rm a.txt`)"
    x=$(rm a.txt)
    cat <(rm a.txt)
    cat <<EOF⏎$(rm a.txt)⏎EOF
    cat <<EOF && rm a.txt⏎x⏎EOF
    sudo -u root env X=1 timeout 5 rm a.txt
    timeout -k 1 5s cat docs/guide.md
    ls | xargs -n 1 rm
    find . -exec rm {} +
    uv run rm a.txt
    bash -lc 'ls; rm a.txt'
    sudo sh -c "sh -c 'rm a.txt'"
    env -S 'rm a.txt'
    eval rm a.txt
    eval git push
    echo 'rm a.txt' | sh
    bash <<EOF⏎rm a.txt⏎EOF
    bash <<< 'rm a.txt'
    git push
    git -C src --no-pager push origin main
    git -c a=b push
    git reset HEAD~1 --hard
    git clean -d -x -f
    git clean -xdf
    python -m pip install x
    cat docs/guide.md
    cat d*/*
    cd docs && cat guide.md
    cp docs/guide.md copy.md
    curl --data=@docs/guide.md localhost
    sudo cat docs/guide.md
    bash -c 'cat docs/guide.md'
    grep -r text .
    grep -rz text
    egrep -r --no-filename text .
    /usr/bin/grep --directories=recurse text .
    rg --sort path text
    git show HEAD:docs/guide.md
    echo x > src/main.py
    sed -i s/a/b/ src/main.py
    cp a.txt shortcut/util.py
""")

SEARCH_THROUGH_SECRETS = table("""
    diff -r certs docs
    grep -r KEY
    grep -rn KEY .
    grep -r KEY certs
    grep -r --include='*.pem' KEY .
    grep -r --exclude=x --include='*.py' KEY .
    rg KEY certs
    rg --hidden KEY
    rg -g .env KEY
    rg -t sh KEY
    git diff ../project/docs ../project/certs
""")

RESEMBLE_A_DENIED_COMMAND = table("""
    echo rm
    rmdir out
    git commit -m push
    git stash push
    git reset HEAD~1
    git clean -n
    pytest src/main.py
    cp src/main.py copy.py
    grep -r text src
    rg --json text src
    ls | grep --line-buffered text
    sudo ls $DIR
""")
DENY = ["bash(rm)", "bash(git push:*)", "bash(git reset --hard)", "bash(git clean -fd)", "bash(pip install *)"]
DENY += ["read(docs/**)", "edit(src/**)"]


def verdicts(project, command):
    return [project.verdict(bash(command), mode) for mode in ("ask", "accept-edits", "read-only", "full-access")]


@pytest.mark.parametrize("command", READ_ONLY)
def test_a_read_only_command_runs_unasked(shared_project, command):
    assert verdicts(shared_project, command) == ["allow", "allow", "allow", "allow"]


@pytest.mark.parametrize("command", READ_UNUSUAL_PATHS)
def test_reading_a_secret_or_outside_asks_and_says_why(shared_project, command):
    assert verdicts(shared_project, command) == ["ask", "ask", "ask", "allow"]
    ask = shared_project.judge(bash(command))
    lasting = [grant for grant in ask.grants if grant.kind != "line"]
    assert ask.why and all(grant == Grant("folder", str(shared_project.base / "outside")) for grant in lasting)


@pytest.mark.parametrize("command", SEARCH_THROUGH_SECRETS)
def test_a_search_that_reaches_a_secret_asks_only_if_a_rule_says_so(shared_project, command):
    assert shared_project.verdict(bash(command)) == "allow"
    assert shared_project.verdict(bash(command), ask=["read(*.pem)", "read(.env)"]) == "ask"


@pytest.mark.parametrize("command", NOT_READ_ONLY)
def test_a_command_that_is_not_read_only_asks(shared_project, command):
    assert verdicts(shared_project, command) == ["ask", "ask", "deny", "allow"]


@pytest.mark.parametrize("command", HIDE_A_DENIED_COMMAND)
def test_a_deny_rule_outranks_full_access_and_allow_rules(shared_project, command):
    assert shared_project.verdict(bash(command), "full-access", deny=DENY, allow=["bash"]) == "deny"


@pytest.mark.parametrize("command", RESEMBLE_A_DENIED_COMMAND)
def test_a_deny_rule_spares_other_commands(shared_project, command):
    assert shared_project.verdict(bash(command), "full-access", deny=DENY) == "allow"


@pytest.mark.parametrize(("command", "verdict"), [("rg --json KEY", "allow"), ("rg -uu KEY", "deny")])
def test_a_search_with_an_unlisted_option_reaches_hidden_files_only_if_that_says_so(shared_project, command, verdict):
    assert shared_project.verdict(bash(command), allow=["bash(rg)"], deny=["read(.env)"]) == verdict


@pytest.mark.parametrize("command", ["$TOOL a.txt", "timeout -k 1 5 $TOOL", "ls | xargs -n 1 env A=1 ${TOOL}"])
def test_a_program_that_a_variable_names_cannot_be_checked(shared_project, command):
    assert shared_project.verdict(bash(command), "full-access", deny=DENY) == "ask"


def test_a_search_with_an_unlisted_option_follows_links_only_if_that_says_so(shared_project):
    verdicts = [shared_project.verdict(bash(f"rg {option} KEY links"), allow=["bash(rg)"]) for option in ("-u", "-L")]
    assert verdicts == ["allow", "ask"]
