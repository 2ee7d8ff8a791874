# Reads one Markdown page, and prints a line for each thing that the tests check, with tabs between the fields:
#   anchor LINE NAME             a heading, under the name that GitHub gives it
#   link   LINE TARGET
#   block  LINE LANGUAGE REASON  a fenced block, with the reason of a `<!-- not run: REASON -->` before it, or "-"
#   fault  LINE MESSAGE
# With -v bodies=FOLDER, each block is saved there under its LINE, after enough empty lines to keep the page's numbers.

function emit(kind, line, rest) {
    printf "%s\t%d\t%s\n", kind, line, rest
}

function block_open(    language, i) {
    match($0, /^ */)
    indent = RLENGTH
    match($0, /````*|~~~~*/)
    fence = substr($0, RSTART, RLENGTH)
    language = substr($0, RSTART + RLENGTH)
    gsub(/^ +| +$/, "", language)
    emit("block", NR, (language == "" ? "-" : language) "\t" (reason == "" ? "-" : reason))
    opened = NR
    reason = ""
    body = bodies == "" ? "/dev/null" : bodies "/" NR
    for (i = 0; i < NR; i++)
        print "" >body
}

function anchor_emit(    name) {
    name = tolower($0)
    sub(/^#+ +/, "", name)
    sub(/ +$/, "", name)
    gsub(/\]\([^)]*\)/, "", name)
    gsub(/[^a-z0-9_ -]/, "", name)
    gsub(/ /, "-", name)
    emit("anchor", NR, name in headings ? name "-" headings[name] : name)
    headings[name]++
}

function links_emit(    text, target) {
    text = $0
    gsub(/`[^`]*`/, "", text)
    while (match(text, /\]\([^) ]+|^\[[^]]+\]: +[^ ]+|(src|href)="[^"]+/)) {
        target = substr(text, RSTART, RLENGTH)
        text = substr(text, RSTART + RLENGTH)
        sub(/^(\]\(|\[[^]]+\]: +|(src|href)=")/, "", target)
        emit("link", NR, target)
    }
}

function mark_refuse() {
    if (reason != "")
        emit("fault", marked, "no fenced block follows this mark")
    reason = ""
}

{ sub(/\r$/, "") }

fence != "" && $0 ~ "^ *" fence "+ *$" {
    close(body)
    fence = ""
    next
}

fence != "" {
    print substr($0, indent + 1) >body
    next
}

/^ *(```|~~~)/ {
    block_open()
    next
}

/[^ ]/ { mark_refuse() }

/^ *<!-- not run: .* -->$/ {
    reason = $0
    gsub(/^ *<!-- not run: | -->$/, "", reason)
    marked = NR
    next
}

/^#+ / { anchor_emit() }

{ links_emit() }

END {
    mark_refuse()
    if (fence != "")
        emit("fault", opened, "this block is never closed")
}
