//! What a search knows of the language: which words say nothing or little, and which mean the same.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use smol_str::SmolStr;

use super::terms::{Tokenizer, stem};

const STOP_WORDS: &str = "
    a about after again also am an and any are as at be been being both but by can could d did didn
    do does doesn doing don each few for from had has have having he hello her here hers hey hi him
    his how i if in into is isn it its itself just kindly ll m may me might mine more most much must
    my myself no nor not now of on once only or other our ours own please re s same shall she should
    so some such t than thank thanks that the their theirs them then there these they this those
    through to too until us ve very was we were what when where which while who whom whose why will
    with would you your yours";

/// These are dropped only where they stand alone, as each also starts or ends real words.
const STOP_CHARACTERS: &str = "的了我你您们們请請吗嗎呢吧啊是在和与與或及帮幫想要把个個这這那一下";

/// Words that any request may have. Descriptions have few of them, so BM25 would think them rare.
const GENERAL_WORDS: &str = "
    able all anything api assist assistance available based best certain check curious currently
    data detail different find get give given go going good great help include info information
    interested know let like look make need new one out over particular possible provide really
    recently related relevant see show someone something specific take tell tool try up use various
    want way well wonder";

/// Words that are said of any subject. "Write a poem" is no task for the tool that writes cells.
const SUBJECTLESS_WORDS: &str = "
    add change create delete display edit fetch generate list many modify open put read remove
    retrieve run search send set start stop today tomorrow turn update view write yesterday
    创建 添加 生成 删除 更新 修改 搜索 查找 查询 获取 显示 查看 发送 今天 明天";

/// Whether `word`, in lower case, is left out of every text.
pub(super) fn is_stop_word(word: &str) -> bool {
    static WORDS: LazyLock<HashSet<&str>> =
        LazyLock::new(|| STOP_WORDS.split_whitespace().collect());
    WORDS.contains(word)
}

pub(super) fn is_stop_character(c: char) -> bool {
    STOP_CHARACTERS.contains(c)
}

/// Whether `term` says little of what a request is about.
pub(super) fn is_general(term: &str) -> bool {
    static TERMS: LazyLock<HashSet<SmolStr>> =
        LazyLock::new(|| GENERAL_WORDS.split_whitespace().map(stem).collect());
    TERMS.contains(term)
}

pub(super) fn is_subjectless(term: &str) -> bool {
    static TERMS: LazyLock<HashSet<SmolStr>> =
        LazyLock::new(|| SUBJECTLESS_WORDS.split_whitespace().map(stem).collect());
    TERMS.contains(term)
}

/// The other terms that mean about the same as `term`.
pub(super) fn synonyms_of(term: &str) -> &'static [SmolStr] {
    static SYNONYMS: LazyLock<HashMap<SmolStr, Vec<SmolStr>>> = LazyLock::new(read_synonyms);
    SYNONYMS.get(term).map_or(&[], Vec::as_slice)
}

fn read_synonyms() -> HashMap<SmolStr, Vec<SmolStr>> {
    let mut tokenizer = Tokenizer::default();
    let mut synonyms = HashMap::<_, Vec<_>>::new();
    let lines = include_str!("synonyms.txt").lines();
    for line in lines.filter(|line| !line.starts_with('#')) {
        let last_terms = line
            .split(' ')
            .filter_map(|word| tokenizer.terms(word).pop());
        let group: Vec<_> = last_terms.map(|term| term.text).collect();
        for term in &group {
            let others = group.iter().filter(|other| *other != term);
            synonyms
                .entry(term.clone())
                .or_default()
                .extend(others.cloned());
        }
    }
    synonyms
}
